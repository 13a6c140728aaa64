#include "compile/kernel_table.hpp"

#include "memory/problem.hpp"
#include "ranks/collectives.hpp"

namespace taut {

int KernelTable::add(Kernel kernel, const Types& operands, const Types& results) {
  kernel.operand_types = operands;
  kernel.result_types = results;
  kernels_.push_back(std::make_shared<Kernel>(std::move(kernel)));
  return static_cast<int>(kernels_.size()) - 1;
}

int KernelTable::kernel_for(const Node& node, const std::vector<Ints>& operand_strides,
                            bool may_pack) {
  const Types operands = types_of(node.operands);
  // These are never shared, so that no outlined graph comes between a collective and its buffer.
  if (std::optional<Kernel> own = communication_kernel(node, operand_strides, backend_))
    return add(std::move(*own), operands, *node.types);
  size_t hash = node.op.hash();
  for (const Types* types : {&operands, &*node.types}) {
    for (const TensorType& type : *types) hash = hash * 31 + type.size();
  }
  for (auto [each, end] = known_.equal_range(hash); each != end; ++each) {
    const Known& known = each->second;
    if (known.operands == operands && known.strides == operand_strides &&
        known.may_pack == may_pack && known.op == node.op) {
      return known.kernel;
    }
  }
  const int kernel = add(backend_.kernel_for(node, operand_strides, may_pack, scratch_limit_),
                         operands, *node.types);
  if (reuse_ && !kernels_[kernel]->depends_on_values)
    known_.emplace(hash, Known{node.op, operands, operand_strides, may_pack, kernel});
  return kernel;
}

int KernelTable::copy_kernel(const TensorType& type, const Ints& from, const Ints& to,
                             bool may_share) {
  const std::vector<Ints> key = {{static_cast<int64_t>(type.dtype)}, type.shape, from, to};
  if (reuse_ && may_share && copies_.contains(key)) return copies_.at(key);
  return copies_[key] = add(backend_.copy_kernel(type, from, to), {type}, {type});
}

HostBytes KernelTable::host_bytes() const {
  HostBytes all;
  for (const auto& kernel : kernels_) {
    const auto [tables, temporary, library] = kernel->host_bytes;
    all = {all.tables + tables, std::max(all.temporary, temporary), std::max(all.library, library)};
  }
  return all;
}

int64_t KernelTable::largest_scratch() const {
  int64_t most = 0;
  for (const auto& kernel : kernels_) most = std::max(most, kernel->scratch_bytes);
  return most;
}

int KernelTable::code_for(const Invocation& invocation) {
  const auto [known, is_new] = codes_.try_emplace(invocation, invocations_.size());
  if (is_new) invocations_.push_back(&known->first);
  return known->second;
}

int64_t KernelTable::add_constant(const Tensor& value) {
  constants_.emplace_back(constant_bytes_, value);
  constant_bytes_ += round_up(value.byte_size(), memory::alignment);
  return constants_.back().first;
}

}  // namespace taut
