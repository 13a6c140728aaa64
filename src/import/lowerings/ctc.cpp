// PopART's CTC ops.

#include "ops/ctc.hpp"

#include "import/lowerings/common.hpp"
#include "ops/checks.hpp"

namespace taut {
namespace {

/// The second output is as in PopART: the gradient for logits, whose rows sum to 0. Training uses
/// the true gradient of the log-probabilities instead.
Values lower_ctc(const OnnxNode& node) {
  const Value x = node.input(0, {.rank = 3}), lengths = node.input(2);
  const std::string_view how = node.choice("reduction", {"Mean", "Sum", "None"});
  const DType dtype = node.dtype("outDataType", x.dtype());
  require(is_float(dtype), "outDataType must be floating point, but is {}", dtype);
  node.ignore("enableReducedClassesInLabel");  // The kernel reads only the label's classes anyway.
  const CtcLoss op = {.blank = node.attribute("blank", 0),
                      .zero_infinity = node.attribute("zeroInfinity", false),
                      .with_gradient = node.wants_output(1)};
  const Values results = ctc_loss(op, {x, node.input(1), lengths, node.input(3)},
                                  how == "Mean"  ? ctc::Reduction::mean
                                  : how == "Sum" ? ctc::Reduction::sum
                                                 : ctc::Reduction::none);
  if (!op.with_gradient) return {cast(results[0], dtype)};
  // A frame's slopes sum to -1, or to 0 if it does not count.
  const Value slopes = results[1], counts = sum(slopes, {2});
  return {cast(results[0], dtype),
          cast(select(equal(counts, 0), 0, slopes + exp(widen(x))), dtype)};
}

Values lower_ctc_beam_search(const OnnxNode& node) {
  const Value x = node.input(0, {.rank = 3}), lengths = node.input(1, {.rank = 1});
  require(is_integer(lengths.dtype()), "the lengths must be integers, but are {}", lengths.type());
  const CtcSearch op = {node.attribute("blank", 0), node.attribute("beam_width", 100),
                        node.attribute("top_paths", 1)};
  const Value no_labels = full(node.graph(), {DType::i64, {lengths.size(), 0}}, 0),
              given = cast(lengths, DType::i64);
  const CheckTargets check = {.frames = x.shape()[0],
                              .names = {.input_lengths = user_name(lengths)}};
  const Values results =
      emit_all(op, {widen(x), emit_all(check, {no_labels, given, full_like(given, 0)})[1]});
  return {cast(results[0], x.dtype()), cast(results[1], DType::u32), cast(results[2], DType::u32)};
}

constexpr Lowering rows[] = {
    {.op = "ai.graphcore.Ctc", .since_opset = 0, .lower = lower_ctc},
    {.op = "ai.graphcore.CtcBeamSearchDecoder", .since_opset = 0, .lower = lower_ctc_beam_search},
};

}  // namespace

constinit const Lowerings ctc_ops = rows;

}  // namespace taut
