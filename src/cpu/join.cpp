// Kernels that place their operands inside a larger result.

#include "cpu/kernels.hpp"
#include "cpu/strided_copy.hpp"
#include "ops/shape.hpp"

namespace taut::cpu {
namespace {

/// The result keeps the first operand's order of axes, so that channels stay last.
Kernel in_first_operands_order(const Site& site) {
  return {.operand_strides = site.strides,
          .result_strides = {
              dense_strides(site.result_shape(), axis_order(site.shape(0), site.strides[0]))}};
}

Kernel concat_kernel(const Concat& op, const Site& site) {
  Kernel kernel = in_first_operands_order(site);
  const Ints& to = kernel.result_strides[0];
  std::vector<std::pair<StridedCopy, int64_t>> parts;
  int64_t offset = 0;
  for (const Value x : site.node.operands) {
    parts.emplace_back(StridedCopy(x.type(), site.strides[parts.size()], to, site.threads), offset);
    offset += x.shape()[op.axis] * to[op.axis] * size_of(x.dtype());
  }
  kernel.run = [parts](const Addresses& at) {
    for (size_t i = 0; i < parts.size(); ++i) {
      parts[i].first(at.operands[i], at.results[0] + parts[i].second);
    }
  };
  return kernel;
}

Kernel pad_kernel(const Pad& op, const Site& site) {
  Kernel kernel = in_first_operands_order(site);
  const Ints& to = kernel.result_strides[0];
  const TensorType& x = site.node.operands[0].type();
  const StridedCopy copy(x, site.strides[0], op.box.strides(to), site.threads);
  const int64_t offset = op.box.offset(to) * size_of(x.dtype);
  kernel.run = [copy, offset, bytes = site.node.types[0].byte_size(),
                threads = site.threads](const Addresses& at) {
    threads.split(bytes, 1, [&](Part part) {
      std::fill(at.results[0] + part.begin, at.results[0] + part.end, std::byte{0});
    });
    copy(at.operands[0], at.results[0] + offset);
  };
  return kernel;
}

}  // namespace

MaybeKernel join_kernel(const Site& site) {
  if (const auto* op = site.node.op.as<Concat>()) return concat_kernel(*op, site);
  if (const auto* op = site.node.op.as<Pad>()) return pad_kernel(*op, site);
  return std::nullopt;
}

}  // namespace taut::cpu
