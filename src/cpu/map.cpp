// The one kernel for all elementwise work, from a single add to an optimizer's update.

#include "cpu/kernels.hpp"
#include "cpu/narrow_tiles.hpp"
#include "cpu/tile_program.hpp"
#include "ir/rewrite.hpp"
#include "ops/regions.hpp"

namespace taut::cpu {
namespace {

Region body_of(const Node& node) {
  if (const auto* map = node.op.as<Map>()) return map->body;
  if (const auto* map = node.op.as<MapSum>()) return map->body;
  if (const auto* map = node.op.as<NarrowMap>()) return map->body;
  if (!node.op.as<Elementwise>() && !node.op.as<Cast>()) return nullptr;
  Graph body;
  for (const Value operand : node.operands) body.add_input("", TensorType{operand.dtype(), {}});
  body.outputs.push_back({"", body.add(node.op, body.inputs()).result()});
  return std::make_shared<Graph>(std::move(body));
}

/// If each result of the body is the square of an f32 that was cast to f64, as in a norm, this
/// returns the body that gives those f32. Otherwise it returns null.
Region before_squaring(const Graph& body) {
  Values bases;
  for (const Value y : body.output_values()) {
    if (y.dtype() != DType::f64 || !applies(y, Function::mul)) return nullptr;
    const Value x = y.operand(0);
    if (x != y.operand(1) || !x.defined_by<Cast>() || x.operand(0).dtype() != DType::f32)
      return nullptr;
    bases.push_back(x.operand(0));
  }
  return std::make_shared<Graph>(extract(body, body.inputs(), bases));
}

/// The order of axes that most of the operands have, broadcast ones aside. This is what carries a
/// convolution's channels-last layout on to the next one.
Ints commonest_order(const Shape& shape, const std::vector<Ints>& operands) {
  std::vector<Ints> orders;
  for (const Ints& strides : operands) {
    bool is_broadcast = false;
    for (size_t i = 0; i < shape.size(); ++i) is_broadcast |= shape[i] > 1 && strides[i] == 0;
    if (!is_broadcast) orders.push_back(axis_order(shape, strides));
  }
  if (orders.empty()) return indices_up_to(std::ssize(shape));
  const auto votes = [&](const Ints& order) {
    return std::count(orders.begin(), orders.end(), order);
  };
  return *std::max_element(orders.begin(), orders.end(),
                           [&](const Ints& a, const Ints& b) { return votes(a) < votes(b); });
}

/// How the elements of a Map are divided among threads.
struct Tiling {
  Tiling(const TileProgram& program, const Site& site, std::optional<NarrowTiles> narrow_tiles)
      : narrow(std::move(narrow_tiles)),
        size(narrow ? narrow->padded_size() : element_count(site.shape(0))),
        tiles(ceil_div(size, TileProgram::tile)),
        cost(TileProgram::tile * ceil_div(program.instruction_count(), 4)),
        threads(site.threads) {}

  int64_t parts() const { return threads.parts(tiles, cost); }

  /// Calls body(Part) with ranges of elements.
  template <class Body>
  void split(const Body& body) const {
    threads.split(tiles, cost, [&](Part part) {
      body(Part{part.index, part.begin * TileProgram::tile,
                std::min(part.end * TileProgram::tile, size)});
    });
  }

  void run(const TileRun& tile_run, const Addresses& at, Part part) const {
    narrow ? narrow->run(tile_run, at, part) : tile_run.range(part.begin, part.end);
  }

  std::optional<NarrowTiles> narrow;
  int64_t size, tiles, cost;
  Threads threads;
};

/// Each part sums on its own. Its scratch starts with its sums, and then their addresses.
Kernel summing_kernel(const Site& site, const TileProgram& program, const Tiling& tiling) {
  const size_t count = site.node.types.size();
  const int64_t head = round_up(static_cast<int64_t>(count * (sizeof(double) + sizeof(void*))), 64);
  const int64_t each = head + program.scratch_bytes();
  Kernel kernel = {site.strides, std::vector<Ints>(count)};
  kernel.scratch_bytes = tiling.parts() * each;
  kernel.run = [=, is_wide = site.node.types[0].dtype == DType::f64](const Addresses& at) {
    const auto sums_of = [&](int64_t part) {
      return reinterpret_cast<double*>(at.scratch + part * each);
    };
    tiling.split([&](Part part) {
      double* const sums = sums_of(part.index);
      auto** const results = reinterpret_cast<std::byte**>(sums + count);
      for (size_t i = 0; i < count; ++i) results[i] = reinterpret_cast<std::byte*>(&(sums[i] = 0));
      tiling.run({program, at.operands, results, at.scratch + part.index * each + head}, at, part);
    });
    for (size_t i = 0; i < count; ++i) {
      double total = 0;
      for (int64_t part = 0; part < tiling.parts(); ++part) total += sums_of(part)[i];
      if (is_wide) {
        *at.out<double>(i) = total;
      } else {
        *at.out(i) = static_cast<float>(total);
      }
    }
  };
  return kernel;
}

Kernel mapping_kernel(const Site& site, const TileProgram& program, const Tiling& tiling,
                      const Ints& strides) {
  Kernel kernel = {site.strides, std::vector(site.node.types.size(), strides)};
  for (size_t operand = 0; operand < site.strides.size(); ++operand) {
    for (size_t result = 0; result < site.node.types.size(); ++result) {
      kernel.in_place.push_back({result, operand});
    }
  }
  kernel.scratch_bytes = tiling.parts() * program.scratch_bytes();
  kernel.run = [=](const Addresses& at) {
    tiling.split([&](Part part) {
      std::byte* const scratch = at.scratch + part.index * program.scratch_bytes();
      tiling.run({program, at.operands, at.results, scratch}, at, part);
    });
  };
  return kernel;
}

}  // namespace

MaybeKernel map_kernel(const Site& site) {
  using enum TileProgram::Sum;
  const auto* narrow_map = site.node.op.as<NarrowMap>();
  const bool sums = site.node.op.as<MapSum>() || (narrow_map && narrow_map->replaces.empty());
  const Region whole = body_of(site.node), bases = sums ? before_squaring(*whole) : nullptr;
  const Region& body = bases ? bases : whole;
  if (!body || !TileProgram::can_run(*body)) return std::nullopt;

  const Shape& shape = site.shape(0);
  std::optional<NarrowTiles> narrow;
  if (narrow_map) narrow.emplace(site.node);
  const TileProgram::Staged staged = narrow ? narrow->staged() : TileProgram::Staged();
  const Ints order =
      narrow ? indices_up_to(std::ssize(shape)) : commonest_order(shape, site.strides);
  std::vector<Walk> walks;
  for (int64_t i = 0; i < std::ssize(body->inputs()); ++i) {
    const Ints strides =
        std::ranges::count(staged.operands, i) > 0 ? row_major_strides(shape) : site.strides[i];
    walks.emplace_back(permute(shape, order), permute(strides, order));
  }
  const TileProgram program(*body, walks, bases ? squares : sums ? elements : none, staged);
  const Tiling tiling(program, site, narrow);
  Kernel kernel = sums ? summing_kernel(site, program, tiling)
                       : mapping_kernel(site, program, tiling, dense_strides(shape, order));
  if (narrow) narrow->describe(site, kernel);
  return kernel;
}

}  // namespace taut::cpu
