#include "ir/evaluation_limit.hpp"

#include <utility>

namespace taut {
namespace {

constexpr double max_nodes = 4e6, max_bytes = 0x1p32, max_products = 0x1p34;

thread_local EvaluationLimit* current = nullptr;

double multiplications_of(const Node& node) {
  const int64_t size = node.types.empty() ? 0 : node.types[0].size();
  return size == 0 ? 0 : static_cast<double>(size) * node.op.terms(types_of(node.operands));
}

}  // namespace

EvaluationLimit::EvaluationLimit() : outer_(std::exchange(current, this)) {}
EvaluationLimit::~EvaluationLimit() { current = outer_; }

void EvaluationLimit::charge(const Node& node) {
  if (!current) return;
  double bytes = 0;
  for (const TensorType& type : node.types) bytes += static_cast<double>(type.byte_size());
  current->products_ += multiplications_of(node);
  charge_bytes(bytes);
}

void EvaluationLimit::charge_bytes(double bytes) {
  if (!current) return;
  current->bytes_ += bytes;
  const std::string_view excess = ++current->nodes_ > max_nodes       ? "4 million ops"
                                  : current->bytes_ > max_bytes       ? "4 GiB of values"
                                  : current->products_ > max_products ? "17 billion multiplications"
                                                                      : "";
  require<UnsupportedError>(excess.empty(),
                            "working out the model's shapes would take more than {}", excess);
}

}  // namespace taut
