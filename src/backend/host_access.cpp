#include "backend/host_access.hpp"

#include <algorithm>

#include "base/strides.hpp"

namespace taut {

void visit_on_host(Backend& backend, std::byte* memory, int64_t bytes, Access access,
                   const std::function<void(std::span<char>, int64_t)>& visit) {
  std::vector<char> staged(backend.shares_host_memory() ? 0 : std::min(bytes, staging_bytes));
  for (int64_t at = 0; at < bytes; at += staging_bytes) {
    const std::span piece(staged.empty() ? reinterpret_cast<char*>(memory + at) : staged.data(),
                          std::min(staging_bytes, bytes - at));
    if (!staged.empty() && access != Access::write)
      backend.download(memory + at, piece.data(), std::ssize(piece));
    visit(piece, at);
    if (!staged.empty() && access != Access::read)
      backend.upload(piece.data(), memory + at, std::ssize(piece));
  }
}

Kernel with_host_addresses(Kernel kernel, const Node& node, size_t read_operands,
                           Backend& backend) {
  kernel.runs_on_host = true;
  if (backend.shares_host_memory()) return kernel;
  Types types = types_of(node.operands);
  types.resize(read_operands);
  types.insert(types.end(), node.types.begin(), node.types.end());
  kernel.run = [=, &backend, code = std::move(kernel.run)](const Addresses& at) {
    std::vector<Tensor> copies;
    std::vector<std::byte*> host;
    for (const auto& [dtype, shape] : types)
      host.push_back(static_cast<std::byte*>(copies.emplace_back(dtype, shape).mutable_data()));
    for (size_t i = 0; i < read_operands; ++i)
      backend.download(at.operands[i], host[i], types[i].byte_size());
    code({host.data(), host.data() + read_operands});
    for (size_t i = read_operands; i < types.size(); ++i)
      backend.upload(host[i], at.results[i - read_operands], types[i].byte_size());
  };
  return kernel;
}

Kernel reference_kernel(const Node& node, Backend& backend) {
  Kernel kernel = row_major_kernel(node);
  kernel.is_reference = true;
  // Scalar code may sum in doubles, and it keeps every value of a region.
  for (const TensorType& y : node.types) kernel.host_bytes.temporary += 8 * y.size();
  for (const Region& region : node.op.regions()) {
    for (const auto& each : region->nodes()) {
      for (const TensorType& y : each->types) kernel.host_bytes.temporary += y.byte_size();
    }
  }
  kernel.run = [op = node.op, operands = types_of(node.operands), results = *node.types,
                in = std::vector<In>(), out = std::vector<Out>()](const Addresses& at) mutable {
    in.clear();
    out.clear();
    for (const TensorType& x : operands) in.push_back({{x.dtype, at.operands[in.size()]}, &x});
    for (const TensorType& y : results) out.push_back({{y.dtype, at.results[out.size()]}, &y});
    op.evaluate({in, out});
  };
  return with_host_addresses(std::move(kernel), node, node.operands.size(), backend);
}

Kernel row_major_kernel(const Node& node) {
  Kernel kernel;
  for (const Value x : node.operands)
    kernel.operand_strides.push_back(row_major_strides(x.shape()));
  for (const TensorType& y : node.types)
    kernel.result_strides.push_back(row_major_strides(y.shape));
  return kernel;
}

}  // namespace taut
