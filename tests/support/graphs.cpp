#include "support/graphs.hpp"

#include <algorithm>
#include <cmath>
#include <sstream>

#include "base/elements.hpp"
#include "ir/evaluate.hpp"

namespace taut {
namespace {

std::vector<std::string> words_of(std::string_view text) {
  std::istringstream stream{std::string(text)};
  std::vector<std::string> words;
  for (std::string word; stream >> word;) words.push_back(word);
  return words;
}

double typical_size(const Tensor& tensor) {
  const Elements elements(tensor);
  double total = 0;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (const double value = elements.real(i); std::isfinite(value)) total += std::abs(value);
  }
  return std::max(1.0, total / static_cast<double>(tensor.size()));
}

/// Empty if there is none.
std::string first_difference(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (type_of(actual) != type_of(expected)) {
    return fmt::format("its type is {}, not {}", type_of(actual), type_of(expected));
  }
  if (identical(actual, expected)) return "";
  const Elements a(actual), e(expected);
  const bool is_real = is_float(actual.dtype());
  const double typical = typical_size(expected);
  for (int64_t i = 0; i < actual.size(); ++i) {
    const double found = a.real(i), wanted = e.real(i);
    const bool matches = !is_real             ? a.integer(i) == e.integer(i)
                         : std::isnan(wanted) ? std::isnan(found)
                         : std::isinf(wanted)
                             ? found == wanted
                             : std::abs(found - wanted) <= tolerance * (std::abs(wanted) + typical);
    if (!matches) {
      return fmt::format("element {} of {} is {}, not {}", i, type_of(actual), found, wanted);
    }
  }
  return "";
}

}  // namespace

Types parse_types(std::string_view text) {
  Types types;
  for (const std::string& word : words_of(text)) {
    types.push_back(parse("graph(%x: " + word + ") { return }").inputs()[0].type());
  }
  return types;
}

std::vector<Tensor> parse_tensors(std::string_view text) {
  std::vector<Tensor> tensors;
  for (const std::string& word : words_of(text)) {
    const Graph graph = parse(fmt::format("graph() {{ %x = constant value={} : {} return %x }}",
                                          word, word.substr(0, word.find('{'))));
    tensors.push_back(graph.outputs[0].value.defined_by<Constant>()->value);
  }
  return tensors;
}

Graph graph_of(const Types& operands, const Formula& formula) {
  Graph graph;
  for (const TensorType& type : operands) graph.add_input("", type);
  for (const Value result : formula(Values(graph.inputs()))) graph.outputs.push_back({"", result});
  return graph;
}

// The standard's distributions differ from library to library, but the engine's output does not.
template <class Primitive>
static Values over_elements(Values operands, const Formula& formula) {
  Shape shape;
  for (const Value operand : operands) shape = broadcast_shapes(shape, operand.shape());
  for (Value& operand : operands) operand = broadcast_to(operand, shape);
  return emit_all(Primitive{scalar_body(operands, formula)}, operands);
}

Values map_elements(const Values& operands, const Formula& formula) {
  return over_elements<Map>(operands, formula);
}

Values sum_elements(const Values& operands, const Formula& formula) {
  return over_elements<MapSum>(operands, formula);
}

Values mixed(DType narrow, const Op& product, const Values& operands) {
  Graph body = graph_of(types_of(operands),
                        [&](const Values& x) { return x[0].graph().add(product, x).results(); });
  return emit_all(Mixed{std::make_shared<const Graph>(std::move(body))},
                  {cast(operands[0], narrow), cast(operands[1], narrow)});
}

int64_t random_below(int64_t count, std::mt19937& random) {
  return static_cast<int64_t>(random()) % count;
}

Tensor random_tensor(const TensorType& type, std::mt19937& random) {
  Tensor tensor(type.dtype, type.shape);
  const MutableElements elements(tensor);
  const int64_t steps = type.dtype == DType::f64 ? 1 << 28 : 1 << 10;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (is_float(type.dtype)) {
      const auto step = static_cast<double>(random_below(4 * steps, random));
      elements.set_real(i, step / static_cast<double>(steps) - 2);
    } else {
      elements.set_integer(i, random_below(type.dtype == DType::boolean ? 2 : 3, random));
    }
  }
  return tensor;
}

std::vector<Tensor> random_inputs(const Graph& graph, uint32_t seed) {
  std::mt19937 random(seed);
  std::vector<Tensor> inputs;
  for (const Value input : graph.inputs()) inputs.push_back(random_tensor(input.type(), random));
  return inputs;
}

Value random_indices(Value x, const Shape& shape, int64_t size) {
  std::mt19937 random(7);
  Ints indices(element_count(shape));
  for (int64_t& index : indices) index = random_below(size, random);
  return constant(x.graph(), Tensor(shape, indices));
}

std::vector<Tensor> outputs_and_state(const Graph& graph, const std::vector<Tensor>& inputs) {
  Evaluator value_of = evaluator_for(graph, inputs);
  std::vector<Tensor> results;
  for (const Output& output : graph.outputs) results.push_back(value_of(output.value));
  for (const Value input : graph.inputs()) {
    if (input.defined_by<Input>()->role == Role::data) continue;
    const auto update = std::find_if(graph.updates.begin(), graph.updates.end(),
                                     [&](const Update& each) { return each.state == input; });
    results.push_back(value_of(update == graph.updates.end() ? input : update->value));
  }
  return results;
}

testing::AssertionResult are_close(const std::vector<Tensor>& actual,
                                   const std::vector<Tensor>& expected, double tolerance) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " results, not " << expected.size();
  }
  for (size_t i = 0; i < actual.size(); ++i) {
    const std::string difference = first_difference(actual[i], expected[i], tolerance);
    if (!difference.empty()) {
      return testing::AssertionFailure() << "result " << i << ": " << difference;
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace taut
