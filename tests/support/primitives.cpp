#include "support/primitives.hpp"

#include "ops/attention.hpp"
#include "ops/checks.hpp"
#include "ops/communication.hpp"
#include "ops/constant.hpp"
#include "ops/control_flow.hpp"
#include "ops/conv.hpp"
#include "ops/ctc.hpp"
#include "ops/cumulative.hpp"
#include "ops/dequantize.hpp"
#include "ops/determinant.hpp"
#include "ops/diagnostics.hpp"
#include "ops/elementwise.hpp"
#include "ops/fourier.hpp"
#include "ops/indexing.hpp"
#include "ops/markers.hpp"
#include "ops/matmul.hpp"
#include "ops/narrow_map.hpp"
#include "ops/norm.hpp"
#include "ops/pool.hpp"
#include "ops/projected_entropy.hpp"
#include "ops/quantized_matmul.hpp"
#include "ops/random.hpp"
#include "ops/recurrence.hpp"
#include "ops/reduce.hpp"
#include "ops/region_pool.hpp"
#include "ops/regions.hpp"
#include "ops/selection.hpp"
#include "ops/shape.hpp"
#include "ops/softmax.hpp"

namespace taut {
namespace {

template <class... Primitives>
std::vector<Op> one_of_each() {
  return {Op(Primitives{})...};
}

std::vector<Op> list_primitives() {
  std::vector<Op> ops = one_of_each<
      Constant, Cast, Reshape, Transpose, Broadcast, Slice, Pad, Concat, ArgMax, Gather, ScatterAdd,
      GatherElements, ScatterAddElements, CheckIndex, CheckFinite, Marker, MatMul, Conv,
      ConvInputGradient, ConvWeightGradient, MaxPool, MaxPoolGradient, SumPool, SumPoolGradient,
      Softmax, SoftmaxGradient, Call, Map, If, Loop, SetRow, MapSum, Mixed, Fused, MixKey, Draw,
      DrawRows, BitCast, StraightThrough, MaxPoolIndices, BackwardRecurrence, TopIndices, NonZero,
      Unique, SuppressBoxes, Fourier, Dequantize, QuantizedMatMul, IntegerMatMul, Determinant,
      Cofactors, RegionPool, RegionPoolGradient, CheckTargets, CtcLoss, CtcSearch, Attention,
      AttentionGradient, PackedAttention, PackedAttentionGradient, ProjectedEntropy,
      ProjectedSummary, ProjectedEntropyGradient, Recurrence, RecurrenceGradient, NarrowMap>();
  for (const auto guard : {Softmax::Guard::masked, Softmax::Guard::any})
    ops.emplace_back(Softmax{0, guard});
  for (const Reduction kind : {Reduction::sum, Reduction::product, Reduction::log_sum_exp}) {
    ops.emplace_back(Cumulative{kind});
  }
  for (int i = 0; i < combine_count; ++i) ops.emplace_back(Scatter{static_cast<Combine>(i)});
  for (int i = 0; i < function_count; ++i) ops.emplace_back(Elementwise{static_cast<Function>(i)});
  for (int i = 0; i < reduction_count; ++i) ops.emplace_back(Reduce{static_cast<Reduction>(i)});
  for (int i = 0; i < norm_kind_count; ++i) {
    ops.emplace_back(Norm{static_cast<NormKind>(i)});
    ops.emplace_back(NormGradient{{static_cast<NormKind>(i)}});
  }
  return ops;
}

std::vector<Op> list_readable() {
  std::vector<Op> ops =
      one_of_each<Print, Abort, StartCollective, FinishCollective, Exchange, Verdict>();
  ops.insert(ops.end(), all_primitives().begin(), all_primitives().end());
  return ops;
}

}  // namespace

const std::vector<Op>& all_primitives() {
  static const std::vector<Op> primitives = list_primitives();
  return primitives;
}

Graph parse(std::string_view text) {
  static const std::vector<Op> readable = list_readable();
  return parse(text, readable);
}

}  // namespace taut
