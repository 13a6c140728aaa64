#include "ops/communication.hpp"

#include "ir/search.hpp"
#include "ops/rules.hpp"
#include "ops/shape.hpp"

namespace taut {
namespace {

[[noreturn]] void fail_alone() { fail_internally("an op that needs other ranks was evaluated"); }

}  // namespace

Types StartCollective::infer(const TensorType& token, const TensorType& x) const {
  require(x.dtype == DType::f32 || x.dtype == DType::f64, "a collective cannot take {}", x);
  if (static_cast<Collective>(kind) != Collective::gather) return {token, x};
  return {token, {x.dtype, with_axis(x.shape, 0, std::ssize(ranks))}};
}

Types FinishCollective::infer(const TensorType& token, const TensorType&,
                              const TensorType& buffer) const {
  if (row >= 0) require_axis(buffer, 0);
  return {token, {buffer.dtype, row < 0 ? buffer.shape : without_axis(buffer.shape, 0)}};
}

Types Exchange::infer(const Types& operands) const {
  require(0 <= sent && sent <= std::ssize(operands) - 2, "the exchange lacks operands");
  Types results = {operands[0]};
  results.insert(results.end(), operands.begin() + 2 + sent, operands.end());
  return results;
}

TensorType Verdict::infer(const Types& operands) const {
  require(!operands.empty(), "a verdict needs a token");
  return operands[0];
}

void StartCollective::evaluate(const Evaluation&) const { fail_alone(); }
void FinishCollective::evaluate(const Evaluation&) const { fail_alone(); }
void Exchange::evaluate(const Evaluation&) const { fail_alone(); }
void Verdict::evaluate(const Evaluation&) const { fail_alone(); }

bool communicates(const Op& op) {
  return any_within(op, [](const Op& each) {
    return each.as<StartCollective>() || each.as<FinishCollective>() || each.as<Exchange>() ||
           each.as<Verdict>();
  });
}

}  // namespace taut
