#include "import/body.hpp"

#include <algorithm>

#include "import/lowering.hpp"
#include "ir/names.hpp"
#include "ops/checks.hpp"
#include "ops/constant.hpp"
#include "ops/random.hpp"
#include "ops/shape.hpp"

namespace taut {

Body::Body(const onnx::Model& model, const ImportOptions& options)
    : model(model), options(options), opset(opset_of(model)) {}

Body::Body(Body& outer, const std::string& name, int64_t opset)
    : model(outer.model), options(outer.options), opset(opset), outer_(&outer) {
  require<UnsupportedError>(outer.depth() <= max_call_depth, "calls nest more than {} deep",
                            max_call_depth);
  graph.name = name;
  graph.origin = outer.graph.origin;
}

Value Body::add_argument(const std::string& name, Value outer) {
  const Value input = graph.add_input(name, outer.type());
  arguments_.push_back(argument_of_[input] = outer);
  return input;
}

Value Body::capture(Value value) {
  if (&value.graph() == &graph) {
    const auto rows = row_counts.find(value);
    if (rows == row_counts.end()) return value;
    return slice_axis(value, 0, 0, to_ints(evaluate(rows->second))[0]);
  }
  const Value outer = outer_->capture(value);
  Value& input = input_of_[outer];
  if (!input) input = add_argument(user_name(outer), outer);
  return input;
}

Value Body::argument_for(Value input) const {
  const auto found = argument_of_.find(input);
  return found == argument_of_.end() ? Value() : found->second;
}

bool Body::is_constant(Value value) {
  const auto is_known = [&](Value x) -> bool { return is_constant_[x.node().position]; };
  while (is_constant_.size() <= value.node().position) {
    Node& node = *graph.nodes()[is_constant_.size()];
    const Value argument = node.op.as<Input>() ? argument_for(node.result()) : Value();
    is_constant_.push_back(node.op.as<Input>() ? argument && outer_->is_constant(argument)
                                               : std::ranges::all_of(node.operands, is_known));
  }
  return is_known(value);
}

Value Body::next_random_key() {
  if (!random_key_) {
    random_key_ = is_main() ? graph.add_input(prefix::random_seed, {DType::i64, {}})
                            : add_argument("", outer_->next_random_key());
    if (trip) random_key_ = mix_key(random_key_, trip);
  }
  return mix_key(random_key_, index_constant(graph, keys_made_++));
}

Tensor Body::read_input(Value input) {
  if (const Value argument = argument_for(input)) return outer_->evaluate(argument);
  if (!is_main()) throw VariesByTrip(*this);
  require<UnsupportedError>(options.read_value != nullptr,
                            "a shape depends on the value of \"{}\", which is not known",
                            input.name());
  Tensor value = options.read_value(input.name());
  ensure(type_of(value) == input.type(), "\"{}\" was given as {}, but is {}", input.name(),
         type_of(value), input.type());
  return value;
}

}  // namespace taut
