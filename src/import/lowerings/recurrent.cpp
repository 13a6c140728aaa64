// RNN, GRU and LSTM. The inputs of all time steps are multiplied at once, and a loop does the rest.

#include <algorithm>
#include <cctype>

#include "import/loops.hpp"
#include "import/lowerings/activations.hpp"
#include "import/lowerings/common.hpp"
#include "import/lowerings/parts.hpp"
#include "ops/checks.hpp"
#include "ops/matmul.hpp"

namespace taut {
namespace {

using Activation = std::function<Value(Value)>;
using Names = std::vector<std::string>;

/// Those that have an alpha or a beta take the next of its list, or else their op's default.
std::vector<Activation> read_activations(const OnnxNode& node, const Names& names) {
  const auto taker = [&](std::string_view attribute) {
    return [list = node.find_attribute<std::vector<float>>(attribute),
            next = size_t{0}](double fallback) mutable {
      return list && next < list->size() ? (*list)[next++] : fallback;
    };
  };
  auto alpha = taker("activation_alpha"), beta = taker("activation_beta");
  const auto named = [&](std::string name) -> Activation {
    for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    if (name == "relu") return [](Value x) { return relu(x); };
    if (name == "tanh") return [](Value x) { return tanh(x); };
    if (name == "sigmoid") return sigmoid;
    if (name == "softsign") return softsign;
    if (name == "softplus") return softplus;
    if (name == "elu") return [a = alpha(1)](Value x) { return elu(x, a); };
    if (name == "leakyrelu") return [a = alpha(0.01)](Value x) { return leaky_relu(x, a); };
    if (name == "thresholdedrelu")
      return [a = alpha(1)](Value x) { return thresholded_relu(x, a); };
    if (name == "affine") return [a = alpha(1), b = beta(0)](Value x) { return a * x + b; };
    if (name == "scaledtanh")
      return [a = alpha(1), b = beta(1)](Value x) { return a * tanh(b * x); };
    require<UnsupportedError>(name == "hardsigmoid", "there is no activation \"{}\"", name);
    return [a = alpha(0.2), b = beta(0.5)](Value x) { return hard_sigmoid(x, a, b); };
  };
  std::vector<Activation> activations;
  for (const std::string& name : names) activations.push_back(named(name));
  return activations;
}

/// One time step in one direction. The gates lie side by side along the last axis.
struct Step {
  /// The input's share of the gates, with its bias.
  Value x;
  /// The hidden state, and for an LSTM the cell's.
  Values states;
  /// Of the hidden state.
  Value weights, bias;
  /// Null if there are none.
  Value peepholes;
  std::span<const Activation> activations;
  const float* clip;

  Value gate(size_t activation, Value sum) const {
    return activations[activation](clip ? clamp(sum, -*clip, *clip) : sum);
  }
  Value from_hidden() const { return matmul(states[0], weights) + bias; }
};

Values rnn_step(const OnnxNode&, const Step& step) {
  return {step.gate(0, step.x + step.from_hidden())};
}

Values gru_step(const OnnxNode& node, const Step& step) {
  const Value h = step.states[0];
  const Values x = split_last(step.x, 3);
  Value update, candidate;
  if (node.attribute("linear_before_reset", false)) {
    const Values hidden = split_last(step.from_hidden(), 3);
    update = x[0] + hidden[0];
    candidate = x[2] + step.gate(0, x[1] + hidden[1]) * hidden[2];
  } else {
    const Values weights = split_last(step.weights, 3), bias = split_last(step.bias, 3);
    const auto sum_for = [&](int i, Value state) {
      return x[i] + matmul(state, weights[i]) + bias[i];
    };
    update = sum_for(0, h);
    candidate = sum_for(2, step.gate(0, sum_for(1, h)) * h);
  }
  const Value z = step.gate(0, update);
  return {(1 - z) * step.gate(1, candidate) + z * h};
}

/// The gates are input, output, forget and cell; the first three may peep at the cell.
Values lstm_step(const OnnxNode& node, const Step& step) {
  const Values sums = split_last(step.x + step.from_hidden(), 4);
  const auto gate = [&](int i, Value cell) {
    return step.gate(0,
                     step.peepholes ? sums[i] + split_last(step.peepholes, 3)[i] * cell : sums[i]);
  };
  const Value before = step.states[1], input = gate(0, before);
  const Value forget = node.attribute("input_forget", false) ? 1 - input : gate(2, before);
  const Value cell = forget * before + input * step.gate(1, sums[3]);
  return {gate(1, cell) * step.activations[2](cell), cell};
}

struct Cell {
  int64_t gates;
  size_t states;
  /// For one direction.
  Names default_activations;
  Values (*step)(const OnnxNode&, const Step&);
};

/// A node's operands with time or direction first, and with zeros for those that are left out.
struct Operands {
  Value x, w, r, bias, peepholes;
  Values states;
  /// [time, batch, 1], or null if no sample is short.
  Value is_running;
  std::vector<Activation> activations;
};

Operands read_operands(const OnnxNode& node, const Cell& cell, int64_t directions, int time_axis) {
  const Value x = widen(move_axis(node.input(0, {.rank = 3}), time_axis, 0));
  const int64_t steps = x.shape()[0], batch = x.shape()[1];
  const int64_t hidden = node.input(2, {.rank = 3}).shape()[2], width = cell.gates * hidden;
  require(hidden > 0 && node.attribute("hidden_size", static_cast<int>(hidden)) == hidden,
          "hidden_size does not fit the weights, whose size is {}", hidden);
  const auto operand = [&](size_t index, std::string_view role, const Shape& shape) {
    const Value given = widen(node.optional_input(index));
    if (given) require_type(given.type(), {x.dtype(), shape}, role);
    return given ? given : full(node.graph(), {x.dtype(), shape}, 0);
  };
  node.input(1);  // It has no default.
  Operands in = {x, operand(1, "W", {directions, width, x.shape()[2]}),
                 operand(2, "R", {directions, width, hidden}),
                 operand(3, "B", {directions, 2 * width})};
  for (size_t i = 0; i < cell.states; ++i) {
    const Value state =
        operand(5 + i, "the initial state", with_axis({batch, hidden}, time_axis, directions));
    in.states.push_back(move_axis(state, time_axis, 0));
  }
  if (cell.states > 1 && node.optional_input(7))
    in.peepholes = operand(7, "P", {directions, 3 * hidden});
  if (const Value lengths = node.optional_input(4)) {
    require_type(lengths.type(), {lengths.dtype(), {batch}}, "sequence_lens");
    in.is_running = unsqueeze(
        less(unsqueeze(iota(node.graph(), steps), 1), check_range(lengths, steps, "length")), 2);
  }

  // Padding may hold anything, and a NaN there would reach the weights' gradients.
  if (in.is_running) in.x = select(in.is_running, x, 0);

  Names names;
  for (int64_t i = 0; i < directions; ++i) {
    names.insert(names.end(), cell.default_activations.begin(), cell.default_activations.end());
  }
  const Names* given = node.find_attribute<Names>("activations");
  require(!given || given->size() >= names.size(), "it needs {} activations", names.size());
  in.activations = read_activations(node, given ? *given : names);
  return in;
}

/// The last states, and then the hidden state of every step. Past its length, a sample keeps its
/// states and gives zeros; so going backwards, it starts at its own end.
Values run_direction(const OnnxNode& node, const Cell& cell, const Operands& in, int64_t direction,
                     bool is_reversed) {
  const auto own = [&](Value x) { return pick(x, 0, direction); };
  const Values biases = split_last(own(in.bias), 2);
  const Value weights = transpose_matrices(own(in.r)),
              peepholes = in.peepholes ? own(in.peepholes) : Value();
  const size_t activations = cell.default_activations.size();

  Scan loop = {.name = node.proto().op_type,
               .sequences = {matmul(in.x, transpose_matrices(own(in.w))) + biases[0]},
               .are_reversed = Ints(2, is_reversed ? 1 : 0),
               .rows = {{}}};
  for (const Value state : in.states) loop.states.push_back(own(state));
  if (in.is_running) loop.sequences.push_back(in.is_running);
  loop.import_step = [&](Body& body, const Values& inputs) {
    const Values states(inputs.begin(), inputs.begin() + std::ssize(in.states));
    Values next =
        cell.step(node, {inputs[cell.states], states, body.capture(weights),
                         body.capture(biases[1]), peepholes ? body.capture(peepholes) : Value(),
                         std::span(in.activations).subspan(direction * activations),
                         node.find_attribute<float>("clip")});
    next.push_back(next[0]);
    for (size_t i = 0; in.is_running && i < next.size(); ++i) {
      next[i] = select(inputs.back(), next[i], i < cell.states ? Term(states[i]) : Term(0));
    }
    return next;
  };
  Values results = scan(node.body(), loop);
  if (is_reversed) results.back() = flip(results.back(), 0);
  return results;
}

Values recurrent(const OnnxNode& node, const Cell& cell) {
  const std::string_view direction =
      node.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = direction == "bidirectional" ? 2 : 1;
  const int time_axis = resolve_axis(node.attribute("layout", 0), 2);
  const Operands in = read_operands(node, cell, directions, time_axis);

  std::vector<Values> by_output(cell.states + 1);
  for (int64_t i = 0; i < directions; ++i) {
    const Values results = run_direction(node, cell, in, i, i == 1 || direction == "reverse");
    for (size_t k = 0; k < results.size(); ++k) by_output[k].push_back(results[k]);
  }
  Values outputs = {move_axis(stack(by_output.back(), 1), 2, time_axis == 0 ? 2 : 0)};
  for (size_t i = 0; i < cell.states; ++i) outputs.push_back(stack(by_output[i], time_axis));
  for (Value& y : outputs) y = cast(y, node.input(0).dtype());
  return outputs;
}

Values lower_rnn(const OnnxNode& node) { return recurrent(node, {1, 1, {"Tanh"}, rnn_step}); }

Values lower_gru(const OnnxNode& node) {
  return recurrent(node, {3, 1, {"Sigmoid", "Tanh"}, gru_step});
}

Values lower_lstm(const OnnxNode& node) {
  return recurrent(node, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step});
}

constexpr Lowering rows[] = {
    {.op = "GRU", .since_opset = 7, .lower = lower_gru},
    {.op = "LSTM", .since_opset = 7, .lower = lower_lstm},
    {.op = "RNN", .since_opset = 7, .lower = lower_rnn},
};

}  // namespace

constinit const Lowerings recurrent_ops = rows;

}  // namespace taut
