#include "import/body.hpp"

#include <algorithm>

#include "formats/limits.hpp"
#include "import/lowering.hpp"
#include "import/sequence.hpp"
#include "ir/names.hpp"
#include "ops/checks.hpp"
#include "ops/constant.hpp"
#include "ops/elementwise.hpp"
#include "ops/markers.hpp"
#include "ops/random.hpp"
#include "ops/reduce.hpp"
#include "ops/shape.hpp"

namespace taut {

Observation Observation::at_source() const {
  Value source = statistic, seen = observed;
  for (;; source = source.operand(0)) {
    if (source.defined_by<Marker>() || source.defined_by<Cast>() || source.defined_by<Reshape>())
      continue;
    if (!is_view(source.node().op)) break;
    if (seen && source.defined_by<Broadcast>()) {
      // InstanceNorm gives each sample a copy of the statistic, and keeps the mean of the copies.
      const Value once = source.operand(0);
      seen = sum_to(reshape(seen, source.shape()), once.shape()) *
             (static_cast<double>(once.size()) / static_cast<double>(source.size()));
    } else {
      seen = {};
    }
  }
  return {source, seen ? reshape(seen, source.shape()) : Value(), momentum};
}

Body::Body(const onnx::Model& model, const ImportOptions& options)
    : model(model), options(options), opset(opset_of(model)) {}

Body::Body(Body& outer, const std::string& name, int64_t opset)
    : model(outer.model), options(outer.options), opset(opset), outer_(&outer) {
  require<UnsupportedError>(outer.depth() <= max_call_depth, "calls nest more than {} deep",
                            max_call_depth);
  graph = outer.graph.new_region();
  graph.name = name;
}

Value Body::add_argument(const std::string& name, Value outer) {
  const Value input = graph.add_input(name, outer.type());
  arguments_.push_back(argument_of_[input] = outer);
  return input;
}

Value Body::capture(Value value) {
  if (&value.graph() == &graph) {
    const auto found = extents.find(value);
    if (found == extents.end()) return value;
    return slice_axis(value, found->second.axis, 0, to_ints(evaluate(found->second.count))[0]);
  }
  if (!is_tensor(value)) return map_tensors(value, graph, [&](Value x) { return capture(x); });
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

Tensor Body::evaluate(Value value) {
  decisions_.take_for(value);
  return evaluator_(value);
}

void Body::settle_with(const Values& outputs) {
  for (const Value output : outputs) graph.outputs.push_back({"", output});
  decisions_.make_constant_in(graph);
}

Region Body::finish(const Values& outputs) {
  settle_with(outputs);
  return std::make_shared<const Graph>(std::move(graph));
}

void Body::count_node() {
  if (outer_) return outer_->count_node();
  require<UnsupportedError>(++nodes_imported_ <= max_nodes,
                            "with its loops unrolled, the model has more than {} nodes", max_nodes);
}

Value Body::next_random_key() {
  if (!random_key_) {
    random_key_ = is_main() ? graph.add_input(prefix::random_seed, TensorType{DType::i64, {}})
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
