#include "ir/evaluation_limit.hpp"

#include <cmath>
#include <numeric>
#include <utility>

namespace taut {
namespace {

constexpr double max_nodes = 4e6, max_bytes = 0x1p32, max_products = 0x1p34;

thread_local EvaluationLimit* current = nullptr;

/// For one element of the result, where that is not a small number.
double terms_of(const Node& node) {
  const std::string_view op = node.op.name();
  if (op == "matmul") return static_cast<double>(node.operands[0].shape().back());
  if (op == "determinant") return std::pow(node.operands[0].shape().back(), 3);
  if (op == "conv") {
    const int64_t per_channel = node.operands[1].size() / node.operands[1].shape()[0];
    return static_cast<double>(per_channel);
  }
  double window = 0;
  for (const Field& field :
       op.find("_pool") == std::string_view::npos ? Fields() : node.op.fields()) {
    if (field.name != "size") continue;
    const Ints& sizes = *std::get<Ints*>(field.value);
    window = std::accumulate(sizes.begin(), sizes.end(), 1.0, std::multiplies());
  }
  return window;
}

double multiplications_of(const Node& node) {
  const int64_t size = node.types.empty() ? 0 : node.types[0].size();
  return size == 0 ? 0 : static_cast<double>(size) * terms_of(node);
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
