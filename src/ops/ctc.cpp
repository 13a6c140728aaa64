#include "ops/ctc.hpp"

#include <algorithm>
#include <cmath>

#include "ctc/planner.hpp"
#include "ops/checks.hpp"
#include "ops/elementwise.hpp"
#include "ops/markers.hpp"
#include "ops/reduce.hpp"
#include "ops/rules.hpp"
#include "ops/shape.hpp"

namespace taut {
namespace {

using Table = std::vector<std::vector<double>>;

Ints ints_of(const In& x) { return to_ints(Tensor::borrow(x.dtype(), x.shape(), x.address())); }

/// Returns an aligned copy, since a constant may lie anywhere in a file.
Tensor in_f64(const In& x) {
  Tensor copy = cast(Tensor::borrow(x.dtype(), x.shape(), x.address()), DType::f64);
  copy.mutable_data();
  return copy;
}

void require_scores(const TensorType& x, int64_t blank) {
  ctc::frames_of(x, nullptr, {blank});
  require(!is_half(x.dtype), "the scores must be f32 or f64, but are {}", x);
}

/// Returns, for each frame and each of `classes`, the log-probability of arriving there from the
/// start, without that frame's own emission. One more row follows the last frame.
Table arrivals(const Table& frames, const Ints& classes) {
  Table table(frames.size() + 1, std::vector<double>(classes.size(), -INFINITY));
  std::fill_n(table[0].begin(), std::min<size_t>(2, classes.size()), 0);
  for (size_t t = 0; t < frames.size(); ++t) {
    for (size_t s = 0; s < classes.size(); ++s) {
      for (size_t to = s; to < std::min(s + 3, classes.size()); ++to) {
        if (to == s + 2 && classes[to] == classes[s]) continue;
        table[t + 1][to] = ctc::log_add(table[t + 1][to], table[t][s] + frames[t][classes[s]]);
      }
    }
  }
  return table;
}

/// Returns the loss, and turns the log-probabilities into its gradient.
double differentiate_in_place(const CtcLoss& op, Table& frames, std::span<const int64_t> labels) {
  Ints classes = {op.blank};
  for (const int64_t label : labels) classes.insert(classes.end(), {label, op.blank});
  const Table alpha = arrivals(frames, classes);
  const Table beta = arrivals({frames.rbegin(), frames.rend()}, {classes.rbegin(), classes.rend()});
  const double total = alpha.back().back();
  const bool is_dropped = total == -INFINITY && op.zero_infinity;
  for (size_t t = 0; t < frames.size(); ++t) {
    const std::vector<double> x = frames[t];
    for (double& each : frames[t])
      each = is_dropped ? 0 : !std::isfinite(total) ? NAN : op.from_logits ? std::exp(each) : 0;
    for (size_t s = 0; s < classes.size() && !is_dropped; ++s) {
      frames[t][classes[s]] -=
          std::exp(alpha[t][s] + x[classes[s]] +
                   beta[frames.size() - 1 - t][classes.size() - 1 - s] - total);
    }
  }
  return is_dropped ? 0 : -total;
}

}  // namespace

Types CheckTargets::infer(const TensorType& targets, const TensorType& input_lengths,
                          const TensorType& target_lengths) const {
  require(targets.dtype == DType::i64 && targets.rank() == 2,
          "the targets must be a matrix of i64, but are {}", targets);
  for (const TensorType& lengths : {input_lengths, target_lengths})
    require_type(lengths, {DType::i64, {targets.shape[0]}}, "the lengths");
  return {targets, input_lengths, target_lengths};
}

void CheckTargets::evaluate(const Evaluation& op) const {
  const Ints labels = ints_of(op.in[0]), input_lengths = ints_of(op.in[1]),
             target_lengths = ints_of(op.in[2]);
  const ctc::Targets targets = {labels.data(), op.in[0].shape()[1], input_lengths.data(),
                                target_lengths.data()};
  const int64_t batch = std::ssize(input_lengths);
  ctc::check_targets(targets, {.time = frames, .batch = batch, .classes = classes, .blank = blank},
                     names);
  if (needs_room)
    ctc::check_room(targets, batch, "\n  hint: with zero_infinity, such a sample is left out.");
  for (size_t i = 0; i < op.in.size(); ++i) copy_elements(op.in[i], op.out[i]);
}

Types CtcLoss::infer(const TensorType& x, const TensorType& targets,
                     const TensorType& input_lengths, const TensorType& target_lengths) const {
  require_scores(x, blank);
  CheckTargets().infer(targets, input_lengths, target_lengths);
  require(targets.shape[0] == x.shape[1], "the targets {} do not fit the scores {}", targets, x);
  const TensorType losses = {x.dtype, {x.shape[1]}};
  return with_gradient ? Types{losses, x} : Types{losses};
}

Gradients CtcLoss::gradient(const Backward& op) const {
  CtcLoss both = *this;
  both.with_gradient = true;
  const Value slopes = op.augment(Op(both), op.inputs())[1],
              dy = unsqueeze(op.output_gradient(), 1);
  // A sample that the loss ignores may have no alignment, and so NaN for its slopes.
  return {select(equal(dy, 0), 0, slopes * dy)};
}

void CtcLoss::evaluate(const Evaluation& op) const {
  const Tensor x = in_f64(op.in[0]);
  const ctc::Frames scores = ctc::frames_of(type_of(x), x.data(), {blank, from_logits});
  const Ints labels = ints_of(op.in[1]), input_lengths = ints_of(op.in[2]),
             target_lengths = ints_of(op.in[3]);
  const ctc::Targets targets = {labels.data(), op.in[1].shape()[1], input_lengths.data(),
                                target_lengths.data()};
  std::vector<double> slopes(x.size());
  for (int64_t sample = 0; sample < scores.batch; ++sample) {
    Table frames(input_lengths[sample], std::vector<double>(scores.classes));
    for (int64_t t = 0; t < std::ssize(frames); ++t) scores.read(sample, t, frames[t].data());
    op.out[0].set_real(sample, differentiate_in_place(*this, frames, targets.of(sample)));
    for (int64_t t = 0; t < std::ssize(frames); ++t)
      std::ranges::copy(frames[t], &slopes[scores.offset(sample, t)]);
  }
  if (with_gradient) store(slopes, op.out[1]);
}

ctc::LossProblem CtcLoss::problem(const Node& node) const {
  const auto& [dtype, shape] = node.operands[0].type();
  return {dtype, shape[1], shape[0], node.operands[1].shape()[1], shape[2], with_gradient};
}

ctc::Plan CtcLoss::plan(const Node& node, int threads) const {
  return ctc::choose_plan(problem(node),
                          {threads, memory < 0 ? std::nullopt : std::optional(memory)});
}

Types CtcSearch::infer(const TensorType& x, const TensorType& lengths) const {
  require_scores(x, blank);
  ctc::check_search(options());
  require_type(lengths, {DType::i64, {x.shape[1]}}, "the lengths");
  const Shape paths = {x.shape[1], top_paths};
  return {{x.dtype, paths}, {DType::i64, paths}, {DType::i64, joined(paths, {x.shape[0]})}};
}

void CtcSearch::decode(ctc::BeamSearch& search, int64_t sample, int64_t length, int64_t time,
                       const MutableElements& scores, int64_t* lengths, int64_t* labels) const {
  const std::span<const ctc::Beam> paths = search.run(sample, length);
  std::fill_n(labels + sample * top_paths * time, top_paths * time, 0);
  for (int64_t k = 0, at = sample * top_paths; k < top_paths; ++k, ++at) {
    const bool exists = k < std::ssize(paths);
    scores.set_real(at, exists ? paths[k].total : -INFINITY);
    lengths[at] = exists ? search.length_of(paths[k]) : 0;
    if (exists) search.write_labels(paths[k], labels + at * time);
  }
}

void CtcSearch::evaluate(const Evaluation& op) const {
  const Tensor x = in_f64(op.in[0]);
  const ctc::Frames frames = ctc::frames_of(type_of(x), x.data(), {blank});
  const ctc::Plan plan = ctc::choose_plan(
      ctc::InferenceProblem{x.dtype(), 1, frames.time, frames.classes, beam_width}, {.threads = 1});
  std::vector<std::byte> scratch(plan.scratch_bytes());
  const ctc::SearchOptions settings = options();
  const ctc::Hotwords none;
  ctc::BeamSearch search(frames, settings, none, {plan.inference(), scratch.data()});
  const auto ints = [&](size_t result) {
    return reinterpret_cast<int64_t*>(op.out[result].mutable_address());
  };
  for (int64_t sample = 0; sample < frames.batch; ++sample) {
    decode(search, sample, op.in[1].integer(sample), frames.time, op.out[0], ints(1), ints(2));
  }
}

Values ctc_loss(const CtcLoss& op, const CtcOperands& operands, ctc::Reduction reduction,
                bool needs_room) {
  const auto& [x, targets, input_lengths, target_lengths] = operands;
  const ctc::Frames frames = ctc::frames_of(x.type(), nullptr, {op.blank});
  const auto checked = [&](Value integers, int rank) {
    require<InputError>(
        is_integer(integers.dtype()) && integers.rank() == rank &&
            integers.shape()[0] == frames.batch,
        "\"{}\" must hold {} for each of {} samples of {} frames, but is {}{}", user_name(integers),
        rank == 1 ? "an integer" : "a row of integers", frames.batch, frames.time, integers.type(),
        integers.rank() == rank && integers.shape()[0] == frames.time ? ctc::layout_hint : "");
    return cast(integers, DType::i64);
  };
  const CheckTargets check = {
      frames.time,
      frames.classes,
      op.blank,
      needs_room,
      {user_name(targets), user_name(input_lengths), user_name(target_lengths)}};
  const Values safe =
      emit_all(check, {checked(targets, 2), checked(input_lengths, 1), checked(target_lengths, 1)});
  Values results = emit_all(op, {widen(x), safe[0], safe[1], safe[2]});
  if (op.with_gradient) results[1] = stop_gradient(results[1]);

  Value& loss = results[0];
  if (reduction == ctc::Reduction::mean) {
    loss = loss / (maximum(cast(safe[2], loss.dtype()), 1) * static_cast<double>(frames.batch));
  }
  if (reduction != ctc::Reduction::none) loss = sum_to(loss, {});
  return results;
}

}  // namespace taut
