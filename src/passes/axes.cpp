#include "passes/axes.hpp"

#include "ops/attention.hpp"
#include "ops/conv.hpp"
#include "ops/ctc.hpp"
#include "ops/indexing.hpp"
#include "ops/markers.hpp"
#include "ops/matmul.hpp"
#include "ops/norm.hpp"
#include "ops/pool.hpp"
#include "ops/projected_entropy.hpp"
#include "ops/quantized_matmul.hpp"
#include "ops/recurrence.hpp"
#include "ops/reduce.hpp"
#include "ops/regions.hpp"
#include "passes/patterns.hpp"

namespace taut {

std::optional<Axes> operand_axes(Value y, int axis) {
  const Op& op = y.node().op;
  const Values& in = y.node().operands;
  const int last = y.rank() - 1;
  const auto all_if = [&](bool holds) {
    return holds ? std::optional(Axes(in.size(), axis)) : std::nullopt;
  };
  const auto first_if = [&](bool holds, int own) {
    Axes axes(in.size(), whole);
    axes[0] = own;
    return holds ? std::optional(axes) : std::nullopt;
  };
  const auto spares = [&](const Box& box) {
    return box.steps[axis] == 1 && in[0].shape()[axis] == y.shape()[axis];
  };

  // An axis that is reduced has the size 1, and so is never cut.
  if (op.as<Elementwise>() || op.as<Cast>() || op.as<Marker>() || op.as<StraightThrough>() ||
      op.as<Reduce>() || op.as<ArgMax>())
    return all_if(true);
  if (const auto* own = op.as<Transpose>()) return Axes{static_cast<int>(own->perm[axis])};
  if (op.as<Broadcast>()) {
    const int own = axis - (y.rank() - in[0].rank());
    return Axes{own < 0 || in[0].shape()[own] == 1 ? whole : own};
  }
  if (const auto* own = op.as<Slice>()) return all_if(spares(own->box));
  if (const auto* own = op.as<Pad>()) return all_if(spares(own->box));
  if (const auto* own = op.as<Concat>()) return all_if(axis != own->axis);
  if (const auto* own = op.as<Softmax>()) return all_if(axis != own->axis);
  if (const auto* own = op.as<GatherElements>()) return all_if(axis != own->axis);
  if (const auto* own = op.as<Gather>()) {
    const int after = own->axis + in[1].rank();
    return axis < own->axis ? Axes{axis, whole}
           : axis < after   ? Axes{whole, axis - own->axis}
                            : Axes{axis - in[1].rank() + 1, whole};
  }
  if (op.as<MatMul>()) return Axes{axis == last ? whole : axis, axis == last - 1 ? whole : axis};
  if (op.as<Conv>() || op.as<ConvInputGradient>() || op.as<MaxPool>() || op.as<SumPool>() ||
      op.as<IntegerMatMul>())
    return first_if(axis == 0, 0);
  if (const auto* own = op.as<Norm>())
    return first_if(own->kind != NormKind::batch && y.index() == 0 && axis != last, axis);
  if (const auto* own = op.as<Attention>()) {
    std::optional<Axes> axes =
        all_if(!own->has_dropout && axis < last - 1 && in[1].shape()[axis] == y.shape()[axis]);
    if (axes && own->has_term && in.back().shape()[axis] == 1) axes->back() = whole;
    return axes;
  }
  if (op.as<ProjectedEntropy>() || op.as<ProjectedSummary>()) {
    Axes axes(in.size(), whole);
    axes[0] = axes[3] = 0;
    return axes;
  }
  if (op.as<CtcLoss>() && y.index() == 0) return Axes{1, 0, 0, 0};
  if (op.as<Recurrence>() && axis == last - 1) {
    Axes axes;
    for (const Value x : in) axes.push_back(axes.size() == 1 ? whole : x.rank() - 2);
    return axes;
  }
  return std::nullopt;
}

Op with_shape(const Op& op, const Shape& shape) {
  return op.edited([&](const Fields& fields) {
    for (const Field& field : fields) {
      if (field.name == "shape") *std::get<Ints*>(field.value) = shape;
    }
  });
}

Node& rebuild_for(Value y, const Shape& shape, const Values& operands) {
  const OriginScope scope(y.graph(), y.node().origin);
  Node& node = y.graph().add(with_shape(y.node().op, shape), operands);
  for (const Value own : node.results()) own.suggest_name(y.node().names[own.index()]);
  return node;
}

}  // namespace taut
