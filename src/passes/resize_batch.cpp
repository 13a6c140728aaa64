// The samples are followed from the inputs through each op that keeps them apart. A reshape may
// merge them with another axis, so their place in a value is known only as a stride.
//
// A batch of one has no such place, since an axis of size 1 fits anywhere. Each op then gets its
// operands in an order that suits it, which is nearly always the order that they have.

#include "passes/resize_batch.hpp"

#include <cstring>
#include <tuple>

#include "base/strides.hpp"
#include "ir/evaluate.hpp"
#include "ir/rewrite.hpp"
#include "ir/value_table.hpp"
#include "ops/checks.hpp"
#include "ops/cumulative.hpp"
#include "ops/indexing.hpp"
#include "ops/markers.hpp"
#include "ops/random.hpp"
#include "ops/selection.hpp"
#include "ops/softmax.hpp"
#include "passes/cuts.hpp"
#include "passes/patterns.hpp"

namespace taut {
namespace {

constexpr int deepest_formula = 64;

/// What has become of a value. Both members are null if it does not depend on the samples.
struct Resized {
  /// In row-major order, the samples take turns with `run` elements each.
  Value value;
  int64_t run = 0;
  const Node* obstacle = nullptr;

  bool varies() const { return value || obstacle; }
};

int64_t run_of(const Shape& shape, Cut cut) { return cut.run * row_major_strides(shape)[cut.axis]; }

/// Returns the axes along which the op combines the entries of its operand.
Ints combined_axes(const Op& op) {
  if (const auto* own = op.as<Reduce>()) return own->axes;
  if (const auto* own = op.as<ArgMax>()) return {own->axis};
  if (const auto* own = op.as<Softmax>()) return {own->axis};
  if (const auto* own = op.as<Cumulative>()) return {own->axis};
  if (const auto* own = op.as<TopIndices>()) return {own->axis};
  return {};
}

/// Does operand_axes, but also for an axis of size 1.
std::optional<Axes> sample_axes(Value y, int axis) {
  const Op& op = y.node().op;
  const Ints combined = combined_axes(op);
  if (std::ranges::count(combined, axis) > 0) return std::nullopt;
  if (!combined.empty() || op.as<CheckIndex>()) return Axes{axis};
  return operand_axes(y, axis);
}

class Resizer {
 public:
  Resizer(Graph& graph, const BatchResize& resize)
      : graph_(graph),
        from_(resize.from),
        to_(resize.to),
        known_(graph),
        is_from_input_(dependents_of(graph, [](Value) { return true; })) {
    const size_t count = graph.nodes().size();
    for (size_t i = 0; i < count; ++i) {
      Node& node = *graph.nodes()[i];
      if (node.op.as<Input>() && resize.inputs.contains(node.names[0])) {
        add_stand_in(node.result());
      } else if (varies(node)) {
        visit(node);
      }
    }
    old_count_ = count;
  }

  /// Returns the value as a user expects it, or null.
  Value presented(Value x) {
    if (!known_[x].varies()) return x;
    const std::optional<Cut> cut = known_[x].value ? natural_cut(x) : std::nullopt;
    return cut ? viewed(known_[x], x.shape(), *cut) : Value();
  }

  bool varies(Value x) const { return known_[x].varies(); }
  std::string obstacle_of(Value x, const std::string& name) const {
    const Node* node = known_[x].obstacle;
    if (!node) return fmt::format("\"{}\" has no axis for the samples", name);
    return fmt::format("{} may mix the samples", node->origin ? *node->origin : node->op.name());
  }

  /// Drops the old nodes, and gives the inputs their new types. Returns each stand-in's input.
  Replacements finish() && {
    std::vector<bool> is_old(graph_.nodes().size());
    for (size_t i = 0; i < old_count_; ++i) {
      Node& node = *graph_.nodes()[i];
      is_old[i] = !node.op.as<Input>() && varies(node);
    }
    Graph::Nodes nodes = graph_.take_nodes();
    for (size_t i = 0; i < nodes.size(); ++i) {
      if (!is_old[i]) graph_.put_back(std::move(nodes[i]));
    }
    for (const auto& [stand_in, input] : inputs_) {
      input.node().op = Op(Input{stand_in.type()});
      input.node().types = stand_in.node().types;
    }
    replace_values(graph_, inputs_);
    return std::move(inputs_);
  }

 private:
  bool varies(const Node& node) const {
    return (from_ == 1 && node.op.as<Draw>()) ||
           std::ranges::any_of(node.operands, [&](Value x) { return varies(x); });
  }

  Shape resized(const Shape& shape, Cut cut) const {
    return with_size(shape, cut.axis, element_count({shape[cut.axis] / from_, to_}));
  }

  /// The old nodes are read until the end, so an input keeps its type until then.
  void add_stand_in(Value input) {
    const Cut cut = {0, 1};
    const Value zero = full(graph_, {input.dtype(), {}}, 0);
    const Value own = emit(Broadcast{resized(input.shape(), cut)}, zero);
    inputs_[own] = input;
    known_[input] = input.size() > 0 ? Resized{own, run_of(input.shape(), cut)}
                                     : Resized{.obstacle = &input.node()};
  }

  /// Returns the cut along this axis that takes runs of so many elements, if there is one.
  std::optional<Cut> cut_at(const Shape& shape, int axis, int64_t run) const {
    const int64_t stride = row_major_strides(shape)[axis];
    if (run % stride != 0 || stride * shape[axis] % (run * from_) != 0) return std::nullopt;
    return Cut{axis, run / stride};
  }

  /// Returns the cut that a model with an open batch size would have.
  std::optional<Cut> natural_cut(Value x) const {
    const Shape& shape = x.shape();
    const int64_t run = known_[x].run;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (shape[axis] == from_ && cut_at(shape, axis, run)) return Cut{axis, 1};
    }
    if (x.rank() > 0 && shape[0] == 1 && from_ == 1) return Cut{0, 1};
    // The samples may have been flattened into rows. A batch of one does not show whether they
    // were.
    return from_ > 1 && x.rank() > 1 && run * from_ == x.size() ? cut_at(shape, 0, run)
                                                                : std::nullopt;
  }

  /// Returns the elements of x in the resized `shape`, or null if they do not lie as `cut` says.
  Value viewed(const Resized& x, const Shape& shape, Cut cut) const {
    const int64_t run = run_of(shape, cut), size = element_count(shape);
    if (run == x.run) return reshape(x.value, resized(shape, cut));
    if (from_ > 1) return {};
    const Value by_sample = move_axis(reshape(x.value, {size / x.run, to_, x.run}), 1, 0);
    return reshape(move_axis(reshape(by_sample, {to_, size / run, run}), 0, 1),
                   resized(shape, cut));
  }

  /// Returns a value that does not depend on the data for the new number of samples. That is null
  /// unless each sample has the same, or its own random numbers.
  Value repeated(Value x, Cut cut, int depth = 0) {
    const auto key = std::tuple(&x.node(), x.index(), cut.axis, cut.run);
    if (const auto found = repeated_.find(key); found != repeated_.end()) return found->second;
    return repeated_[key] = new_repeated(x, cut, depth);
  }

  Value new_repeated(Value x, Cut cut, int depth) {
    const Shape shape = resized(x.shape(), cut);
    if (x.defined_by<Draw>()) return rebuild_for(x, shape, x.node().operands).result();
    if (x.defined_by<Broadcast>() && (*operand_axes(x, cut.axis))[0] == whole)
      return broadcast_to(x.operand(0), shape);
    const int64_t run = run_of(x.shape(), cut), turns = x.size() / (run * from_);
    if (from_ == 1 || is_same_for_each_sample(x, run)) {
      if (x.shape()[cut.axis] == 1) return broadcast_to(x, shape);
      const Value first = slice_axis(reshape(x, {turns, from_, run}), 1, 0, 1);
      return reshape(broadcast_to(first, {turns, to_, run}), shape);
    }
    const std::optional<Cuts> cuts = operand_cuts(x, cut, from_);
    if (!cuts || depth > deepest_formula) return {};
    Values operands = x.node().operands;
    for (size_t i = 0; i < operands.size(); ++i) {
      if ((*cuts)[i].axis != whole) operands[i] = repeated(operands[i], (*cuts)[i], depth + 1);
      if (!operands[i]) return {};
    }
    return rebuild_for(x, shape, operands).result(x.index());
  }

  bool is_same_for_each_sample(Value x, int64_t run) const {
    const Constant* constant = x.defined_by<Constant>();
    if (!constant) return false;
    const Elements elements(constant->value);
    for (int64_t i = 0; i < x.size() / run; ++i) {
      if (std::memcmp(elements.address(i * run), elements.address((i - i % from_) * run),
                      run * size_of(x.dtype())) != 0)
        return false;
    }
    return true;
  }

  void visit(Node& node) {
    const OriginScope scope(graph_, node.origin);
    const Node* obstacle = nullptr;
    for (const Value x : node.operands) obstacle = obstacle ? obstacle : known_[x].obstacle;
    for (const Value y : node.results()) known_[y].obstacle = obstacle ? obstacle : &node;
    if (obstacle || node.types.empty() || node.types[0].size() == 0) return;
    const Value y = node.result();
    if (node.op.as<Reshape>()) {
      known_[y] = known_[y.operand(0)];
    } else if (node.op.as<Marker>()) {
      // A gradient is taken of the very value that is presented.
      const std::optional<Cut> cut = natural_cut(y.operand(0));
      if (cut) rebuild(y, *cut, {presented(y.operand(0))});
    }
    if (known_[y].value) return;
    if (const std::optional<Cut> cut = best_cut(y)) rebuild(y, *cut, operands_for(y, *cut));
    if (const Gather* op = node.op.as<Gather>(); op && !known_[y].value) gather_by_sample(y, *op);
  }

  /// Resizes x[arange(samples), ...], with which transformers reads its masks. It has become a
  /// lookup in the entries of all samples.
  void gather_by_sample(Value y, const Gather& op) {
    const Value table = y.operand(0), indices = y.operand(1);
    const int64_t entries = table.shape()[op.axis] / from_;
    const auto axis =
        static_cast<int>(std::ranges::find(indices.shape(), from_) - indices.shape().begin());
    if (!varies(table) || axis == indices.rank() || table.shape()[op.axis] != entries * from_ ||
        (from_ > 1 && !keeps_to_own_entries(indices, axis, entries)))
      return;
    const Value all = viewed(known_[table], table.shape(), {op.axis, entries});
    std::vector<int64_t> starts;
    for (int64_t sample = 0; sample < to_; ++sample) starts.push_back(sample * entries);
    const Value offsets =
        constant(graph_, Tensor(with_size(Shape(indices.rank(), 1), axis, to_), starts));
    const Value own = varies(indices) ? viewed(known_[indices], indices.shape(), {axis, 1})
                                      : slice_axis(indices, axis, 0, 1);
    rebuild(y, {op.axis + axis, 1}, {all, own + offsets});
  }

  /// Whether the indices are constants with which each sample picks the same of its own entries.
  bool keeps_to_own_entries(Value indices, int axis, int64_t entries) {
    if (is_from_input_[indices.node().position]) return false;
    const Ints all = to_ints(evaluator_(indices));
    const int64_t stride = row_major_strides(indices.shape())[axis];
    for (int64_t i = 0; i < std::ssize(all); ++i) {
      const int64_t sample = i / stride % from_, first = all[i - sample * stride];
      if (first >= entries || all[i] != first + sample * entries) return false;
    }
    return true;
  }

  /// A broadcast's operand is seen with the axes that it lacks.
  static Shape seen_shape(Value y, Value x) {
    return y.defined_by<Broadcast>() ? joined(Shape(y.rank() - x.rank(), 1), x.shape()) : x.shape();
  }

  std::optional<Axes> axes_for(Value y, int axis) const {
    const Values& in = y.node().operands;
    if (y.defined_by<Draw>() && std::ranges::none_of(in, [&](Value x) { return varies(x); }))
      return Axes(in.size(), whole);
    if (!y.defined_by<Broadcast>()) return sample_axes(y, axis);
    return seen_shape(y, in[0])[axis] == y.shape()[axis] ? std::optional(Axes{axis}) : std::nullopt;
  }

  /// Returns the cut of y along this axis, and how many operands must be reordered for it.
  std::optional<std::pair<Cut, int>> try_axis(Value y, int axis) const {
    const std::optional<Axes> axes = axes_for(y, axis);
    if (!axes) return std::nullopt;
    std::optional<int64_t> run;
    int reordered = 0;
    for (size_t i = 0; i < axes->size(); ++i) {
      const Value x = y.operand(i);
      if (!varies(x)) continue;
      if ((*axes)[i] == whole) return std::nullopt;
      const std::optional<Cut> own = cut_at(seen_shape(y, x), (*axes)[i], known_[x].run);
      if (own && !run) run = own->run;
      reordered += !own || own->run != run;
    }
    if (from_ > 1 && reordered > 0) return std::nullopt;
    return std::pair(Cut{axis, run.value_or(y.shape()[axis])}, reordered);
  }

  std::optional<Cut> best_cut(Value y) const {
    std::optional<Cut> best;
    std::tuple<int, bool, bool> least;
    for (int axis = 0; axis < y.rank(); ++axis) {
      const auto found = try_axis(y, axis);
      if (!found) continue;
      const auto [cut, reordered] = *found;
      const int64_t size = y.shape()[axis];
      // The passes that follow know a batch best as an axis of its own, or else in front of heads.
      const auto cost =
          std::tuple(reordered, size != from_, cut.run * from_ != size || axis == y.rank() - 1);
      if (!best || cost < least) best = cut, least = cost;
    }
    return best && y.shape()[best->axis] != from_ && combines_samples(y) ? std::nullopt : best;
  }

  /// A softmax over a batch of one needs no other sample, but was written to mix the samples.
  bool combines_samples(Value y) const {
    return std::ranges::any_of(combined_axes(y.node().op), [&](int64_t axis) {
      const Value x = y.operand(0);
      return x.shape()[axis] == from_ && cut_at(x.shape(), static_cast<int>(axis), known_[x].run);
    });
  }

  Values operands_for(Value y, Cut cut) {
    Values operands = y.node().operands;
    const Axes axes = axes_for(y, cut.axis).value_or(Axes());
    for (size_t i = 0; i < axes.size(); ++i) {
      Value& x = operands[i];
      const Cut own = {axes[i], cut.run};
      if (own.axis != whole)
        x = varies(x) ? viewed(known_[x], seen_shape(y, x), own) : repeated(x, own);
    }
    return operands;
  }

  void rebuild(Value y, Cut cut, const Values& operands) {
    if (std::ranges::count(operands, Value()) > 0) return;
    Node& own = rebuild_for(y, resized(y.shape(), cut), operands);
    ensure(own.types[0].shape == resized(y.shape(), cut), "{} was resized to {}", y.type(),
           own.types[0]);
    known_[y] = {own.result(), run_of(y.shape(), cut)};
    // A recurrent layer's last states have the samples along another axis than its sequence.
    for (size_t i = 1; i < own.types.size(); ++i) {
      const Value other = y.node().result(i);
      for (int axis = 0; axis < other.rank(); ++axis) {
        if (sample_axes(other, axis) == sample_axes(y, cut.axis))
          known_[other] = {own.result(i), run_of(other.shape(), {axis, cut.run})};
      }
    }
  }

  Graph& graph_;
  int64_t from_, to_;
  size_t old_count_ = 0;
  ValueTable<Resized> known_;
  std::vector<bool> is_from_input_;
  Evaluator evaluator_{nullptr};
  std::map<std::tuple<const Node*, int, int, int64_t>, Value> repeated_;
  Replacements inputs_;
};

}  // namespace

Obstacles resize_batch(Graph& graph, const BatchResize& resize,
                       DenseMap<std::string, Value>& tensors) {
  Resizer resizer(graph, resize);
  Obstacles obstacles;
  for (const auto& [name, x] : tensors) {
    if (!x) continue;
    const OriginScope scope(graph, x.node().origin);
    const Value own = resizer.presented(x);
    own ? own.suggest_name(x.name()) : void(obstacles[name] = resizer.obstacle_of(x, name));
    tensors[name] = own;
  }
  std::erase_if(graph.updates, [&](const Update& update) {
    if (resizer.varies(update.value))
      obstacles[""] = resizer.obstacle_of(update.value, update.state.name());
    return resizer.varies(update.value);
  });
  const Replacements inputs = std::move(resizer).finish();
  for (const auto& [name, x] : tensors) {
    if (x && inputs.contains(x)) tensors[name] = inputs.at(x);
  }
  return obstacles;
}

}  // namespace taut
