#include "ir/evaluation_limit.hpp"

#include <utility>

namespace taut {
namespace {

constexpr double max_nodes = 4e6, max_bytes = 0x1p32, max_products = 0x1p34;

thread_local EvaluationLimit* current = nullptr;

double multiplications_of(const Node& node) {
  const std::string_view op = node.op.name();
  if ((op != "matmul" && op != "conv") || node.types[0].size() == 0) return 0;
  const Value right = node.operands[1];
  const int64_t terms =
      op == "matmul" ? node.operands[0].shape().back() : right.size() / right.shape()[0];
  return static_cast<double>(node.types[0].size()) * static_cast<double>(terms);
}

}  // namespace

EvaluationLimit::EvaluationLimit() : outer_(std::exchange(current, this)) {}
EvaluationLimit::~EvaluationLimit() { current = outer_; }

void EvaluationLimit::charge(const Node& node) {
  if (!current) return;
  for (const TensorType& type : node.types)
    current->bytes_ += static_cast<double>(type.byte_size());
  current->products_ += multiplications_of(node);
  const std::string_view excess = ++current->nodes_ > max_nodes       ? "4 million ops"
                                  : current->bytes_ > max_bytes       ? "4 GiB of values"
                                  : current->products_ > max_products ? "17 billion multiplications"
                                                                      : "";
  require<UnsupportedError>(excess.empty(),
                            "working out the model's shapes would take more than {}", excess);
}

}  // namespace taut
