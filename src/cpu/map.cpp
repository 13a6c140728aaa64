// The one kernel for all elementwise work, from a single add to an optimizer's update.

#include "cpu/kernels.hpp"
#include "cpu/tile_program.hpp"
#include "ops/regions.hpp"

namespace taut::cpu {
namespace {

Region body_of(const Node& node) {
  if (const auto* map = node.op.as<Map>()) return map->body;
  if (!node.op.as<Elementwise>() && !node.op.as<Cast>()) return nullptr;
  Graph body;
  for (const Value operand : node.operands) body.add_input("", {operand.dtype(), {}});
  body.outputs.push_back({"", body.add(node.op, body.inputs()).result()});
  return std::make_shared<Graph>(std::move(body));
}

bool is_f32_and_bool(const Graph& body) {
  return std::all_of(body.nodes().begin(), body.nodes().end(), [](const auto& node) {
    return node->types[0].dtype == DType::f32 || node->types[0].dtype == DType::boolean;
  });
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

}  // namespace

MaybeKernel map_kernel(const Site& site) {
  const Region body = body_of(site.node);
  if (!body || !is_f32_and_bool(*body)) return std::nullopt;

  const Shape& shape = site.result_shape();
  const Ints order = commonest_order(shape, site.strides);
  Kernel kernel = {site.strides, std::vector(site.node.types.size(), dense_strides(shape, order))};
  std::vector<Walk> walks;
  for (size_t operand = 0; operand < site.strides.size(); ++operand) {
    walks.emplace_back(permute(shape, order), permute(site.strides[operand], order));
    for (size_t result = 0; result < site.node.types.size(); ++result) {
      kernel.in_place.push_back({result, operand});
    }
  }

  const TileProgram program(*body, walks);
  const int64_t size = element_count(shape), tiles = ceil_div(size, TileProgram::tile);
  const int64_t cost = TileProgram::tile * ceil_div(program.instruction_count(), 4);
  kernel.scratch_bytes = site.threads.parts(tiles, cost) * program.scratch_bytes();
  kernel.run = [=, threads = site.threads](const Addresses& at) {
    threads.split(tiles, cost, [&](Part part) {
      program.run(at.operands, at.results, at.scratch + part.index * program.scratch_bytes(),
                  part.begin * TileProgram::tile, std::min(part.end * TileProgram::tile, size));
    });
  };
  return kernel;
}

}  // namespace taut::cpu
