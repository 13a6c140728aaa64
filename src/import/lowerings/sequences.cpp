// Sequences and optional values. Their lengths, and positions in them, are known at compile time.

#include "import/lowerings/common.hpp"
#include "import/lowerings/parts.hpp"
#include "import/sequence.hpp"

namespace taut {
namespace {

Values elements_of(const OnnxNode& node) {
  const Value x = node.value(0);
  require(!is_tensor(x) && !x.defined_by<Sequence>()->is_absent, "input 0 must be a sequence");
  return x.node().operands;
}

Values sequence_of(const OnnxNode& node, const Values& elements, DType if_empty) {
  return {
      make_sequence(node.graph(), {elements.empty() ? if_empty : elements[0].dtype()}, elements)};
}

/// Reads a position; a negative one counts from the end. `last` is its limit and its default.
int64_t position(const OnnxNode& node, size_t index, int64_t length, int64_t last) {
  const int64_t given = node.optional_input(index) ? node.integer(index) : last;
  require(-length <= given && given <= last && last >= 0, "a sequence of {} has no position {}",
          length, given);
  return given < 0 ? given + length : given;
}

Values lower_empty(const OnnxNode& node) {
  return sequence_of(node, {}, node.dtype("dtype", DType::f32));
}

Values lower_construct(const OnnxNode& node) { return sequence_of(node, node.inputs(), {}); }

Values lower_length(const OnnxNode& node) {
  return {index_constant(node.graph(), std::ssize(elements_of(node)))};
}

Values lower_at(const OnnxNode& node) {
  const Values elements = elements_of(node);
  node.input(1);  // It has no default here.
  return {elements[position(node, 1, std::ssize(elements), std::ssize(elements) - 1)]};
}

Values lower_insert(const OnnxNode& node) {
  Values elements = elements_of(node);
  const int64_t length = std::ssize(elements);
  elements.insert(elements.begin() + position(node, 2, length, length), node.input(1));
  return sequence_of(node, elements, {});
}

Values lower_erase(const OnnxNode& node) {
  Values elements = elements_of(node);
  const int64_t length = std::ssize(elements);
  elements.erase(elements.begin() + position(node, 1, length, length - 1));
  return sequence_of(node, elements, node.value(0).dtype());
}

/// Splits into single entries, into equal parts with a smaller last one, or into listed sizes.
Values lower_split_to_sequence(const OnnxNode& node) {
  const Value x = node.input(0), given = node.optional_input(1);
  const int axis = node.axis(x, 0);
  Ints sizes;
  if (given && given.rank() > 0) {
    sizes = node.ints(1);
  } else {
    const int64_t size = given ? node.integer(1) : 1;
    require(size > 0, "the size of the parts must be positive, but is {}", size);
    sizes.assign(part_count(x.shape()[axis] / size), size);
    if (const int64_t rest = x.shape()[axis] % size) sizes.push_back(rest);
  }
  Values parts = split(x, axis, sizes);
  if (!node.attribute("keepdims", true) && !given) {
    for (Value& part : parts) part = pick(part, axis, 0);
  }
  return sequence_of(node, parts, x.dtype());
}

Values lower_concat_from_sequence(const OnnxNode& node) {
  const Values parts = elements_of(node);
  require(!parts.empty(), "the sequence is empty");
  const bool adds_axis = node.attribute("new_axis", false);
  const int axis =
      resolve_axis(node.attribute<int64_t>("axis"), parts[0].rank() + (adds_axis ? 1 : 0));
  for (const Value part : parts) {
    require(part.rank() == parts[0].rank(), "{} and {} differ in rank", parts[0].type(),
            part.type());
  }
  return {adds_axis ? stack(parts, axis) : concat(parts, axis)};
}

/// The body gets one element of each sequence, and the whole of each tensor.
Values lower_sequence_map(const OnnxNode& node) {
  const auto& graph = node.attribute<onnx::Graph>("body");
  const auto length = std::ssize(elements_of(node));
  std::vector<Values> columns(graph.outputs.size());
  for (int64_t i = 0; i < length; ++i) {
    Values inputs = node.values_from(0);
    for (Value& x : inputs) {
      if (is_tensor(x)) continue;
      require(x.size() == length, "the sequences have different lengths, {} and {}", length,
              x.size());
      x = x.operand(i);
    }
    const Values outputs = Scope(node.body(), node.scope()).import_graph(graph, inputs);
    for (size_t k = 0; k < outputs.size(); ++k) columns[k].push_back(outputs[k]);
  }
  node.values_from(0);
  Values results;
  for (const Values& column : columns) results.push_back(sequence_of(node, column, DType::f32)[0]);
  return results;
}

bool is_present(Value x) { return x && (is_tensor(x) || !x.defined_by<Sequence>()->is_absent); }

Values lower_optional(const OnnxNode& node) {
  node.ignore("type");
  const Value x = node.optional_value(0);
  return {x ? x : make_sequence(node.graph(), {.is_absent = true}, {})};
}

Values lower_has_element(const OnnxNode& node) {
  return {full(node.graph(), {DType::boolean, {}}, is_present(node.optional_value(0)) ? 1 : 0)};
}

Values lower_get_element(const OnnxNode& node) {
  require(is_present(node.value(0)), "the optional value is empty");
  return {node.value(0)};
}

constexpr Lowering rows[] = {
    {.op = "ConcatFromSequence", .since_opset = 11, .lower = lower_concat_from_sequence},
    {.op = "Optional", .since_opset = 15, .lower = lower_optional},
    {.op = "OptionalGetElement", .since_opset = 15, .lower = lower_get_element},
    {.op = "OptionalHasElement", .since_opset = 15, .lower = lower_has_element},
    {.op = "SequenceAt", .since_opset = 11, .lower = lower_at},
    {.op = "SequenceConstruct", .since_opset = 11, .lower = lower_construct},
    {.op = "SequenceEmpty", .since_opset = 11, .lower = lower_empty},
    {.op = "SequenceErase", .since_opset = 11, .lower = lower_erase},
    {.op = "SequenceInsert", .since_opset = 11, .lower = lower_insert},
    {.op = "SequenceLength", .since_opset = 11, .lower = lower_length},
    {.op = "SequenceMap", .since_opset = 17, .lower = lower_sequence_map},
    {.op = "SplitToSequence", .since_opset = 11, .lower = lower_split_to_sequence},
};

}  // namespace

constinit const Lowerings sequence_ops = rows;

}  // namespace taut
