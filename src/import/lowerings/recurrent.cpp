// RNN, GRU and LSTM. The inputs of all time steps are multiplied at once, and a Recurrence
// does the rest.

#include <algorithm>
#include <cctype>

#include "import/loops.hpp"
#include "import/lowerings/activations.hpp"
#include "import/lowerings/common.hpp"
#include "import/lowerings/parts.hpp"
#include "ir/rewrite.hpp"
#include "ops/checks.hpp"
#include "ops/matmul.hpp"
#include "ops/recurrence.hpp"

namespace taut {
namespace {

using Activation = std::function<Value(Value)>;
using Names = std::vector<std::string>;

/// An activation with an alpha or a beta takes the next entry of that list, or else its default.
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

/// What a cell knows of one unit, or of all of them, in one time step.
struct CellStep {
  /// For each gate: the shares of the input and of the hidden state, with their biases.
  Values sums;
  /// The hidden state, and for an LSTM the cell's.
  Values states;
  /// An LSTM's peepholes if it has any, or the input's share of a GRU's candidate.
  Values more;
  std::span<const Activation> activations;
  const float* clip;

  Value gate(size_t activation, Value sum) const {
    return activations[activation](clip ? clamp(sum, -*clip, *clip) : sum);
  }
};

Values rnn_step(const OnnxNode&, const CellStep& step) { return {step.gate(0, step.sums[0])}; }

/// The gates are update, reset and candidate. The last sum is only the hidden state's share.
Values gru_step(const OnnxNode& node, const CellStep& step) {
  const bool resets_after = node.attribute("linear_before_reset", false);
  const Value hidden = resets_after ? step.gate(0, step.sums[1]) * step.sums[2] : step.sums[2];
  const Value z = step.gate(0, step.sums[0]);
  return {(1 - z) * step.gate(1, step.more[0] + hidden) + z * step.states[0]};
}

/// The gates are input, output, forget and cell; the first three may peep at the cell.
Values lstm_step(const OnnxNode& node, const CellStep& step) {
  const auto gate = [&](int i, Value cell) {
    return step.gate(0, step.more.empty() ? step.sums[i] : step.sums[i] + step.more[i] * cell);
  };
  const Value before = step.states[1], input = gate(0, before);
  const Value forget = node.attribute("input_forget", false) ? 1 - input : gate(2, before);
  const Value cell = forget * before + input * step.gate(1, step.sums[3]);
  return {gate(1, cell) * step.activations[2](cell), cell};
}

struct Cell {
  int64_t gates;
  size_t states;
  /// The default activations for one direction.
  Names default_activations;
  Values (*step)(const OnnxNode&, const CellStep&);

  bool is_gru() const { return step == gru_step; }
};

/// A node's operands with time or direction first, and with zeros for those that are left out.
struct RecurrentOperands {
  Value x, w, r, bias, peepholes;
  Values states;
  /// [time, batch, 1], or null if no sample is short.
  Value is_running;
  std::vector<Activation> activations;
};

struct OperandOrZeros {
  const OnnxNode& node;
  DType dtype;

  Value operator()(size_t index, std::string_view role, const Shape& shape) const {
    const Value given = node.optional_input(index);
    if (given) require_type(given.type(), {dtype, shape}, role);
    return given ? given : full(node.graph(), {dtype, shape}, 0);
  }
};

void apply_lengths(RecurrentOperands& in, Value lengths) {
  if (!lengths) return;
  const int64_t steps = in.x.shape()[0];
  require_type(lengths.type(), {lengths.dtype(), {in.x.shape()[1]}}, "sequence_lens");
  in.is_running = unsqueeze(
      less(unsqueeze(iota(in.x.graph(), steps), 1), check_range(lengths, steps, "length")), 2);
  // Padding may hold anything, and a NaN there would reach the weights' gradients.
  in.x = select(in.is_running, in.x, 0);
}

RecurrentOperands read_operands(const OnnxNode& node, const Cell& cell, int64_t directions,
                                int time_axis) {
  const Value x = move_axis(node.input(0, {.rank = 3}), time_axis, 0);
  const int64_t batch = x.shape()[1];
  const int64_t hidden = node.input(2, {.rank = 3}).shape()[2], width = cell.gates * hidden;
  require(hidden > 0 && node.attribute("hidden_size", static_cast<int>(hidden)) == hidden,
          "hidden_size does not fit the weights, whose size is {}", hidden);
  const OperandOrZeros operand = {node, x.dtype()};
  node.input(1);  // It has no default.
  RecurrentOperands in = {x, operand(1, "W", {directions, width, x.shape()[2]}),
                          operand(2, "R", {directions, width, hidden}),
                          operand(3, "B", {directions, 2 * width})};
  for (size_t i = 0; i < cell.states; ++i) {
    const Value state =
        operand(5 + i, "the initial state", with_axis({batch, hidden}, time_axis, directions));
    in.states.push_back(move_axis(state, time_axis, 0));
  }
  if (cell.states > 1 && node.optional_input(7))
    in.peepholes = operand(7, "P", {directions, 3 * hidden});
  apply_lengths(in, node.optional_input(4));

  Names names;
  for (int64_t i = 0; i < directions; ++i) {
    names.insert(names.end(), cell.default_activations.begin(), cell.default_activations.end());
  }
  const Names* given = node.find_attribute<Names>("activations");
  require(!given || given->size() >= names.size(), "it needs {} activations", names.size());
  in.activations = read_activations(node, given ? *given : names);
  return in;
}

/// One direction, in the terms of a Recurrence. If some samples are short, the last sequence is 1
/// where a sample is running.
class DirectionLowering {
 public:
  DirectionLowering(const OnnxNode& node, const Cell& cell, const RecurrentOperands& in,
                    int64_t index, bool is_reversed)
      : node_(node),
        cell_(cell),
        is_reversed_(is_reversed),
        is_ragged_(in.is_running),
        activations_(std::span(in.activations).subspan(index * cell.default_activations.size())) {
    const auto own = [&](Value x) { return pick(x, 0, index); };
    const Values biases = split_last(own(in.bias), 2);
    weights_ = own(in.r);
    for (const Value state : in.states) states_.push_back(own(state));
    const int64_t units = weights_.shape()[1], shared = (cell.gates - cell.is_gru()) * units;
    const Shape by_unit = {in.x.shape()[0], in.x.shape()[1], units};
    const auto from_input = [&](int64_t first, int64_t count, Value bias) {
      return matmul(in.x, transpose_matrices(slice_axis(own(in.w), 0, first, count))) +
             slice_axis(bias, 0, first, count);
    };

    addends_ = from_input(0, shared, biases[0] + biases[1]);
    if (cell.is_gru()) {
      addends_ =
          concat({addends_, broadcast_to(slice_axis(biases[1], 0, shared, units), by_unit)}, 2);
      sequences_ = {from_input(shared, units, biases[0])};
    }
    if (in.peepholes) sequences_ = split_last(own(in.peepholes), 3);
    if (is_ragged_) sequences_.push_back(cast(in.is_running, in.x.dtype()));
    for (Value& sequence : sequences_) sequence = broadcast_to(sequence, by_unit);
  }

  /// The hidden state of every step, and then the last states.
  Values run() const {
    if (addends_.size() == 0 || resets_first()) return run_as_loop();
    Graph body;
    for (size_t i = 0; i < cell_.gates + states_.size() + sequences_.size(); ++i)
      body.add_input("", TensorType{addends_.dtype(), {}});
    const auto states = body.inputs().begin() + cell_.gates,
               sequences = states + std::ssize(states_);
    const Values results = step({body.inputs().begin(), states}, {states, sequences},
                                {sequences, body.inputs().end()});
    const Values operands = joined({{addends_, weights_}, states_, sequences_});
    return emit_all(Recurrence{finish_region(std::move(body), results), is_reversed_}, operands);
  }

 private:
  /// Whether it is a GRU that resets before its product, and so has two dependent products a step.
  bool resets_first() const {
    return cell_.is_gru() && !node_.attribute("linear_before_reset", false);
  }

  CellStep context(const Values& sums = {}, const Values& states = {},
                   const Values& more = {}) const {
    return {sums, states, more, activations_, node_.find_attribute<float>("clip")};
  }

  /// Past its length, a sample keeps its states and gives zeros; so going backwards, it starts at
  /// its own end.
  Values step(const Values& sums, const Values& states, const Values& sequences) const {
    Values next =
        cell_.step(node_, context(sums, states, {sequences.begin(), sequences.end() - is_ragged_}));
    next.insert(next.begin(), next[0]);
    for (size_t i = 0; is_ragged_ && i < next.size(); ++i)
      next[i] = select(less(0, sequences.back()), next[i], i > 0 ? Term(states[i - 1]) : Term(0));
    return next;
  }

  Values run_as_loop() const {
    Scan loop = {.name = node_.proto().op_type,
                 .states = states_,
                 .sequences = sequences_,
                 .are_reversed = Ints(sequences_.size() + 1, is_reversed_ ? 1 : 0),
                 .rows = {{}}};
    loop.sequences.push_back(addends_);
    loop.import_step = [&](Body& body, const Values& inputs) {
      const auto sequences = inputs.begin() + std::ssize(states_);
      const Values weights = split_last(transpose_matrices(body.capture(weights_)), cell_.gates);
      Values sums = split_last(inputs.back(), cell_.gates);
      for (int64_t i = 0; i < cell_.gates; ++i)
        sums[i] = sums[i] + matmul(i == 2 && resets_first() ? context().gate(0, sums[1]) * inputs[0]
                                                            : inputs[0],
                                   weights[i]);
      Values next = step(sums, {inputs.begin(), sequences}, {sequences, inputs.end() - 1});
      std::ranges::rotate(next, next.begin() + 1);
      return next;
    };
    Values results = scan(node_.body(), loop);
    if (is_reversed_) results.back() = flip(results.back(), 0);
    std::ranges::rotate(results, results.end() - 1);
    return results;
  }

  const OnnxNode& node_;
  const Cell& cell_;
  bool is_reversed_, is_ragged_;
  std::span<const Activation> activations_;
  Value addends_, weights_;
  Values states_, sequences_;
};

Values recurrent(const OnnxNode& node, const Cell& cell) {
  const std::string_view direction =
      node.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = direction == "bidirectional" ? 2 : 1;
  const int time_axis = resolve_axis(node.attribute("layout", 0), 2);
  const RecurrentOperands in = read_operands(node, cell, directions, time_axis);

  std::vector<Values> by_output(cell.states + 1);
  for (int64_t i = 0; i < directions; ++i) {
    const Values results =
        DirectionLowering(node, cell, in, i, i == 1 || direction == "reverse").run();
    for (size_t k = 0; k < results.size(); ++k) by_output[k].push_back(results[k]);
  }
  Values outputs = {move_axis(stack(by_output[0], 1), 2, time_axis == 0 ? 2 : 0)};
  for (size_t i = 0; i < cell.states; ++i) outputs.push_back(stack(by_output[1 + i], time_axis));

  return outputs;
}

Values lower_rnn(const OnnxNode& node) { return recurrent(node, {1, 1, {"Tanh"}, rnn_step}); }

Values lower_gru(const OnnxNode& node) {
  return recurrent(node, {3, 1, {"Sigmoid", "Tanh"}, gru_step});
}

Cell lstm_cell() { return {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step}; }

Values lower_lstm(const OnnxNode& node) { return recurrent(node, lstm_cell()); }

/// The weights are [4, inputs + units, units], for the gates forget, input, cell and output.
Values lower_packed_lstm(const OnnxNode& node) {
  const Value x = node.input(0, {.rank = 3});
  const int64_t batch = x.shape()[1], inputs = x.shape()[2];
  const int64_t units = node.input(1, {.rank = 3}).shape()[2];
  const OperandOrZeros operand = {node, x.dtype()};
  const auto in_onnx_order = [](Value by_gate) {
    const Values gates = split(by_gate, 0, {1, 1, 1, 1});
    return concat({gates[1], gates[3], gates[0], gates[2]}, 1);
  };
  const Values weights = split(
      in_onnx_order(transpose_matrices(operand(1, "the weights", {4, inputs + units, units}))), 2,
      {inputs, units});
  const Cell cell = lstm_cell();
  RecurrentOperands in = {
      .x = x,
      .w = weights[0],
      .r = weights[1],
      .bias = fit_axis(in_onnx_order(operand(2, "the biases", {4, units})), 1, 8 * units),
      .states = split(operand(3, "the initial state", {2, batch, units}), 0, {1, 1}),
      .activations = read_activations(node, cell.default_activations)};
  apply_lengths(in, node.optional_input(4));
  const Values results = DirectionLowering(node, cell, in, 0, false).run();
  return {results[node.attribute("output_full_sequence", true) ? 0 : 1], results[2]};
}

constexpr Lowering rows[] = {
    {.op = "GRU", .since_opset = 7, .lower = lower_gru, .in_f32 = true},
    {.op = "LSTM", .since_opset = 7, .lower = lower_lstm, .in_f32 = true},
    {.op = "RNN", .since_opset = 7, .lower = lower_rnn, .in_f32 = true},
    {.op = "ai.graphcore.LSTM", .since_opset = 0, .lower = lower_packed_lstm, .in_f32 = true},
};

}  // namespace

constinit const Lowerings recurrent_ops = rows;

}  // namespace taut
