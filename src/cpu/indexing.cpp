#include "ops/indexing.hpp"

#include <numeric>

#include "cpu/epilogue_writer.hpp"
#include "cpu/simd/simd.hpp"
#include "cpu/strided_copy.hpp"
#include "ops/constant.hpp"
#include "ops/control_flow.hpp"

namespace taut::cpu {
namespace {

Kernel gather_kernel(const Gather& op, const Site& site) {
  const AroundAxis x(site.shape(0), op.axis);
  const int64_t count = element_count(site.shape(1));
  const int64_t bytes = x.inner * size_of(site.node.types[0].dtype);
  Kernel kernel = site.row_major();
  kernel.run = [=, threads = site.threads](const Addresses& at) {
    threads.for_each(x.outer * count, x.inner, [&](int64_t i) {
      const int64_t row = i / count * x.size + at.in<int64_t>(1)[i % count];
      std::copy_n(at.operands[0] + row * bytes, bytes, at.results[0] + i * bytes);
    });
  };
  return kernel;
}

/// Calls visit(element of the indices, element of x) for each index, a line of them at a time.
template <class Visit>
auto element_loop(const Site& site, int axis, Visit visit) {
  return [x = AroundAxis(site.shape(0), axis), indices = AroundAxis(site.shape(1), axis), visit,
          threads = site.threads](const Addresses& at) {
    threads.for_each(x.outer * x.inner, 4 * indices.size, [&](int64_t line) {
      const int64_t x_start = x.along(line, 0);
      int64_t picked = indices.along(line, 0);
      for (int64_t i = 0; i < indices.size; ++i, picked += x.inner) {
        visit(at, picked, x_start + at.in<int64_t>(1)[picked] * x.inner);
      }
    });
  };
}

Kernel gather_elements_kernel(const GatherElements& op, const Site& site) {
  const int64_t bytes = size_of(site.node.types[0].dtype);
  Kernel kernel = site.row_major();
  kernel.run = element_loop(site, op.axis, [=](const Addresses& at, int64_t picked, int64_t x) {
    std::copy_n(at.operands[0] + x * bytes, bytes, at.results[0] + picked * bytes);
  });
  return kernel;
}

/// Starts the result as the first operand, which is often the same memory, and then runs `add`.
Kernel scatter_kernel(const Site& site, const std::function<void(const Addresses&)>& add) {
  Kernel kernel = site.row_major();
  kernel.operand_strides[0] = site.strides[0];
  kernel.in_place = {{0, 0}};
  const StridedCopy copy(site.node.types[0], site.strides[0], kernel.result_strides[0],
                         site.threads);
  kernel.run = [=](const Addresses& at) {
    if (at.operands[0] != at.results[0]) copy(at.operands[0], at.results[0]);
    add(at);
  };
  return kernel;
}

Kernel scatter_add_kernel(const ScatterAdd& op, const Site& site) {
  const AroundAxis x(site.shape(0), op.axis);
  const int64_t count = element_count(site.shape(1));
  // Each thread owns the rows with one remainder, so repeated indices add up in a fixed order.
  const int64_t owners = site.threads.parts(count, x.outer * x.inner);
  return scatter_kernel(site, [=, threads = site.threads](const Addresses& at) {
    threads.for_each(owners, x.outer * count * x.inner, [&](int64_t owner) {
      for (int64_t i = 0; i < x.outer * count; ++i) {
        const int64_t index = at.in<int64_t>(1)[i % count];
        if (index % owners != owner) continue;
        simd::add_to(at.out() + x.at(i / count, index, 0), at.in(2) + i * x.inner, x.inner);
      }
    });
  });
}

/// The kernel for the head of a Fused where x is one number everywhere. The table is made band by
/// band, and never exists whole.
Kernel sparse_table_kernel(const ScatterAdd& op, const Site& site) {
  const AroundAxis x(site.shape(0), op.axis);
  const int64_t count = element_count(site.shape(1)), order_bytes = round_up(8 * count, 64);
  const int64_t band = std::min(ceil_div(32768, x.inner), x.size), bands = ceil_div(x.size, band);
  const int64_t workers = site.threads.parts(x.outer * bands, band * x.inner);
  const EpilogueWriter output(site, band * x.inner);
  Kernel kernel = site.row_major();
  kernel.operand_strides[0] = site.strides[0];
  kernel.scratch_bytes = order_bytes + workers * output.scratch_bytes();
  kernel.run = [=, threads = site.threads](const Addresses& at) {
    const std::span order(reinterpret_cast<int64_t*>(at.scratch), count);
    const auto index = [&](int64_t i) { return at.in<int64_t>(1)[i]; };
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int64_t i) { return std::pair(index(i), i); });
    threads.deal(x.outer * bands, workers, [&](Threads::Queue& queue) {
      const EpilogueWriter::PerThread writer(
          output, at, at.scratch + order_bytes + queue.worker() * output.scratch_bytes());
      for (int64_t item = 0; queue.take(item);) {
        const int64_t outer = item / bands, first = item % bands * band,
                      rows = std::min(band, x.size - first);
        writer.write({x.at(outer, first, 0), rows, x.inner, x.inner}, [&](simd::Target y) {
          simd::fill(y.data, rows * x.inner, *at.in(0));
          for (auto i = std::ranges::lower_bound(order, first, {}, index);
               i != order.end() && index(*i) < first + rows; ++i)
            simd::add_to(y.row(index(*i) - first), at.in(2) + (outer * count + *i) * x.inner,
                         x.inner);
        });
      }
    });
  };
  return kernel;
}

/// Writes the rows in order, so that the last update of a row wins.
Kernel set_rows_kernel(const Site& site) {
  const int64_t count = element_count(site.shape(1)),
                bytes = site.node.operands[2].type().byte_size() / count;
  return scatter_kernel(site, [=](const Addresses& at) {
    for (int64_t i = 0; i < count; ++i) {
      std::copy_n(at.operands[2] + i * bytes, bytes, at.results[0] + at.in<int64_t>(1)[i] * bytes);
    }
  });
}

}  // namespace

bool scatter_takes_epilogue(const Node& node) {
  return node.op.as<ScatterAdd>() && uniform_value(node.operands[0]);
}

MaybeKernel indexing_kernel(const Site& site) {
  const Op& op = site.node.op;
  if (const auto* gather = op.as<Gather>()) return gather_kernel(*gather, site);
  if (const auto* gather = op.as<GatherElements>()) return gather_elements_kernel(*gather, site);
  if (op.as<SetRow>() || (op.as<Scatter>() && op.as<Scatter>()->combine == Combine::replace))
    return set_rows_kernel(site);
  if (site.node.types[0].dtype != DType::f32) return std::nullopt;
  if (const auto* scatter = op.as<ScatterAdd>()) {
    const bool is_uniform =
        same_strides(site.shape(0), site.strides[0], Ints(site.strides[0].size(), 0));
    return (site.epilogue && is_uniform ? sparse_table_kernel : scatter_add_kernel)(*scatter, site);
  }
  if (const auto* scatter = op.as<ScatterAddElements>()) {
    const auto add = [](const Addresses& at, int64_t picked, int64_t x) {
      at.out()[x] += at.in(2)[picked];
    };
    return scatter_kernel(site, element_loop(site, scatter->axis, add));
  }
  return std::nullopt;
}

}  // namespace taut::cpu
