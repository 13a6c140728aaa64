#include <algorithm>
#include <unordered_map>

#include "cuda/kernels.hpp"
#include "ops/constant.hpp"
#include "ops/elementwise.hpp"
#include "ops/regions.hpp"

namespace taut::cuda {
namespace {

Text apply(Code& code, const Node& node, const Texts& x) {
  const DType result = node.types[0].dtype;
  if (const auto* constant = node.op.as<Constant>())
    return code.let("{}", code.constant(constant->value));
  if (node.op.as<Cast>()) return code.let("convert<{}>({})", result, x[0]);
  if (node.op.as<Elementwise>()->function == Function::select)
    return code.let("{} ? {} : {}", x[0], x[1], x[2]);
  return code.let("convert<{}>(op_{}(wide({})))", result, node.op.name(), join(x, "), wide("));
}

/// Returns the order of axes that most operands without a broadcast have. Row-major wins a tie,
/// since a weight's update must have the weight's layout.
Ints common_order(const Arrays& operands) {
  const auto& [place, dtype, shape, strides] = operands[0];
  std::vector<Ints> orders;
  for (const Array& x : operands) {
    const auto is_repeated = [&](int64_t axis) { return shape[axis] > 1 && x.strides[axis] == 0; };
    if (std::ranges::none_of(indices_up_to(x.rank()), is_repeated))
      orders.push_back(axis_order(shape, x.strides));
  }
  Ints best = indices_up_to(operands[0].rank());
  for (const Ints& order : orders) {
    if (std::ranges::count(orders, order) > std::ranges::count(orders, best)) best = order;
  }
  return best;
}

void add_elementwise(KernelBuilder& builder, std::string_view name, const Arrays& operands,
                     const Arrays& results,
                     const std::function<Texts(Code&, const Texts&)>& formula) {
  Code code(name);
  for_each_element(code, results[0].shape, operands, strides_of(results),
                   [&](const Texts& x, const Texts& at) {
                     const Texts y = formula(code, x);
                     for (size_t i = 0; i < y.size(); ++i) code.store(results[i], at[i], y[i]);
                   });
  builder.add(code);
}

void build_map_sum(const Graph& body, KernelBuilder& builder) {
  const Arrays operands = builder.operands();
  const Shape& shape = operands[0].shape;
  Arrays results;
  while (results.size() < body.outputs.size()) results.push_back(builder.result(results.size()));
  Reducer reducer = sums_into(results);
  reducer.term = [&](Code& code, const Texts& at) {
    Texts x;
    for (const Array& each : operands)
      x.push_back(code.let("{}", code.element(each, at[1 + x.size()])));
    return fmt::format("wide({})", join(inline_body(code, body, x), "), wide("));
  };
  std::vector<Ints> strides = strides_of(operands);
  strides.insert(strides.begin(), dense_strides(shape, common_order(operands)));
  reduce(builder, shape, indices_up_to(std::ssize(shape)), strides, reducer);
}

}  // namespace

Texts inline_body(Code& code, const Graph& body, const Texts& arguments) {
  std::unordered_map<Value, Text> texts;
  for (size_t i = 0; i < arguments.size(); ++i) texts[body.inputs()[i]] = arguments[i];
  const auto texts_of = [&](const Values& values) {
    Texts all;
    for (const Value x : values) all.push_back(texts.at(x));
    return all;
  };
  for (const auto& node : body.nodes()) {
    if (!node->op.as<Input>()) texts[node->result()] = apply(code, *node, texts_of(node->operands));
  }
  return texts_of(body.output_values());
}

void add_map(KernelBuilder& builder, const Graph& body, const Arrays& operands,
             const Arrays& results) {
  add_elementwise(builder, Map::name, operands, results,
                  [&](Code& code, const Texts& x) { return inline_body(code, body, x); });
}

Reducer sums_into(const Arrays& results) {
  const auto finish = [results](Code& code, const Text& total, const Texts&) {
    for (size_t i = 0; i < results.size(); ++i)
      code.store(results[i], "0", fmt::format("{}.of[{}]", total, i));
  };
  return {MapSum::name, fmt::format("Sums<f64, {}>", results.size()), nullptr, finish,
          8 * std::ssize(results)};
}

bool build_map(const Node& node, KernelBuilder& builder) {
  const Op& op = node.op;
  if (const auto* sum = op.as<MapSum>()) return build_map_sum(*sum->body, builder), true;
  if (!op.as<Map>() && !op.as<Elementwise>() && !op.as<Cast>() && !op.as<BitCast>()) return false;
  const Arrays operands = builder.operands();
  const Ints strides = dense_strides(operands[0].shape, common_order(operands));
  Arrays results;
  for (size_t i = 0; i < node.types.size(); ++i) {
    results.push_back(builder.result(i, strides));
    for (size_t k = 0; k < operands.size(); ++k) builder.kernel.in_place.push_back({i, k});
  }
  if (const auto* map = op.as<Map>()) {
    add_map(builder, *map->body, operands, results);
  } else if (op.as<BitCast>()) {
    builder.copy(operands[0].as_bits(), results[0].as_bits());
  } else {
    add_elementwise(builder, op.name(), operands, results,
                    [&](Code& code, const Texts& x) { return Texts{apply(code, node, x)}; });
  }
  return true;
}

}  // namespace taut::cuda
