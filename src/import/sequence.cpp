#include "import/sequence.hpp"

#include <algorithm>

#include "ops/tables.hpp"

namespace taut {

TensorType Sequence::infer(const Types& elements) const {
  for (const TensorType& element : elements) {
    require(element.dtype == dtype, "a sequence of {} cannot hold {}", dtype, element);
  }
  return {dtype, {std::ssize(elements)}};
}

void Sequence::evaluate(const Evaluation&) const { fail("a sequence stands where a tensor must"); }

bool all_tensors(const Values& values) { return std::ranges::all_of(values, is_tensor); }

std::string describe(Value x) {
  if (is_tensor(x)) return to_string(x.type());
  if (x.defined_by<Sequence>()->is_absent) return "an empty optional value";
  return fmt::format("a sequence of {} tensors", x.size());
}

Value make_sequence(Graph& graph, const Sequence& sequence, const Values& elements) {
  table_size({std::ssize(elements)});  // Each change to a sequence copies the whole list.
  return graph.add(Op(sequence), elements).result();
}

Value map_tensors(Value x, Graph& graph, const std::function<Value(Value)>& convert) {
  if (is_tensor(x)) return convert(x);
  Values elements = x.node().operands;
  for (Value& element : elements) element = convert(element);
  return make_sequence(graph, *x.defined_by<Sequence>(), elements);
}

}  // namespace taut
