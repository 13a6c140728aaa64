// The kernel of a Fused is that of its head, with the Map behind its EpilogueWriter.

#include <utility>

#include "cpu/epilogue_writer.hpp"
#include "ops/norm.hpp"
#include "ops/regions.hpp"

namespace taut::cpu {

bool takes_epilogue(const Node& node) {
  const auto is_empty = [](Value x) { return x.size() == 0; };
  if (node.types[0].dtype != DType::f32 || node.types[0].size() < 2 ||
      std::ranges::any_of(node.operands, is_empty)) {
    return false;
  }
  const Mixed* mixed = node.op.as<Mixed>();
  const Node& inner = mixed ? only_node(mixed->body) : node;
  const DType operands = node.operands[0].dtype();
  return matmul_takes_epilogue(inner, operands) || conv_takes_epilogue(inner, operands) ||
         node.op.as<Norm>() || scatter_takes_epilogue(node);
}

MaybeKernel fused_kernel(const Site& site) {
  const Fused* op = site.node.op.as<Fused>();
  if (!op || !TileProgram::can_run(*op->body)) return std::nullopt;
  const Node& head = only_node(op->head);
  const size_t count = head.operands.size();
  const std::vector<Ints> head_strides(site.strides.begin(),
                                       site.strides.begin() + std::ssize(head.operands));

  // The head decides the layout, and the Map follows.
  const MaybeKernel alone = find_kernel({head, head_strides, site.threads});
  const Shape& shape = op->shape;
  const bool is_regrouped = shape != head.types[0].shape;
  if (!alone || (is_regrouped && !is_row_major(head.types[0].shape, alone->result_strides[0])))
    return std::nullopt;
  const Ints strides = is_regrouped ? row_major_strides(shape) : alone->result_strides[0];
  const Ints order = axis_order(shape, strides);
  std::vector<Walk> walks = {{permute(shape, order), permute(strides, order)}};
  for (size_t i = count; i < site.strides.size(); ++i)
    walks.emplace_back(permute(shape, order), permute(site.strides[i], order));

  const size_t results = op->body->outputs.size();
  const auto epilogue = std::make_shared<Epilogue>(Epilogue{{*op->body, walks}, count, results});
  MaybeKernel kernel =
      find_kernel({head, head_strides, site.threads, DType::f32, site.may_pack, epilogue});
  // A head that has no EpilogueWriter would silently leave the Map out.
  if (!kernel || epilogue.use_count() == 1) return std::nullopt;

  kernel->result_strides.insert(kernel->result_strides.begin(), results - 1, strides);
  kernel->result_strides[results - 1] = strides;
  std::vector<Kernel::InPlace> of_head = std::exchange(kernel->in_place, {});
  for (size_t result = 0; result < results; ++result) {
    for (const Kernel::InPlace pair : of_head) kernel->in_place.push_back({result, pair.operand});
    for (size_t i = count; i < site.strides.size(); ++i) kernel->in_place.push_back({result, i});
  }
  kernel->operand_strides.insert(kernel->operand_strides.end(),
                                 site.strides.begin() + std::ssize(head.operands),
                                 site.strides.end());
  return kernel;
}

}  // namespace taut::cpu
