#include "passes/rows/finder.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/strides.hpp"
#include "ir/evaluate.hpp"
#include "ir/rewrite.hpp"
#include "ir/search.hpp"
#include "ops/attention.hpp"
#include "ops/constant.hpp"
#include "ops/shape.hpp"

namespace taut {
namespace {

using Kind = RowSet::Kind;
using Flags = std::vector<uint8_t>;

/// One of a mask's operands, with a matrix for each head.
class Stack {
 public:
  Stack(Value thin, const Shape& shape, Evaluator& evaluate) : offsets_(1) {
    if (!thin) return;
    tensor_ = evaluate(thin);
    const Ints strides = Broadcast{shape}.strides(thin.shape(), row_major_strides(thin.shape()));
    const int heads = static_cast<int>(shape.size()) - 2;
    const auto is_flat = [&](int from_end) {
      return thin.rank() < from_end || thin.shape().end()[-from_end] == 1;
    };
    row_stride_ = is_flat(2) ? 0 : strides[heads], column_stride_ = is_flat(1) ? 0 : 1;
    offsets_.clear();
    for_each_offset(part_of(shape, 0, heads), part_of(strides, 0, heads), 0,
                    [&](int64_t, int64_t offset) { offsets_.push_back(offset); });
  }

  bool varies_by_row() const { return row_stride_ != 0; }
  int64_t offset(int64_t head) const { return tensor_ ? offsets_[head] : 0; }
  double at(int64_t head, int64_t row, int64_t column, double otherwise) const {
    if (!tensor_) return otherwise;
    return Elements(*tensor_).real(offsets_[head] + row * row_stride_ + column * column_stride_);
  }

 private:
  std::optional<Tensor> tensor_;
  std::vector<int64_t> offsets_;
  int64_t row_stride_ = 0, column_stride_ = 0;
};

/// Finds the keys to which queries may give weight, in time that is linear in the mask's size.
class Sight {
 public:
  Sight(const KeyMask& mask, Evaluator& evaluate, FoundRows& found)
      : mask_(mask),
        bias_(mask.bias, joined(mask.heads, {mask.queries, mask.keys}), evaluate),
        spans_(mask.spans, joined(mask.heads, {mask.queries, 2}), evaluate),
        fill_(mask.fill, joined(mask.heads, {1, mask.keys}), evaluate),
        found_(found) {
    for (const Value weight : mask.term_weights) is_overruled_ |= !is_moderate(evaluate(weight));
  }

  void mark(const Flags& queries, Flags& keys) {
    const int64_t heads = element_count(mask_.heads), run = heads / mask_.samples;
    const auto offsets = [&](int64_t head) {
      return std::array{bias_.offset(head), spans_.offset(head), fill_.offset(head)};
    };
    for (int64_t head = 0; head < heads; ++head) {
      if (head % run != 0 && offsets(head) == offsets(head - 1)) continue;
      std::vector<int64_t> live;
      for (int64_t query = 0; query < mask_.queries; ++query) {
        if (queries.empty() || queries[row(head / run, query, mask_.queries)])
          live.push_back(query);
      }
      const size_t group = bias_.varies_by_row() ? 1 : live.size();
      for (size_t first = 0; first < live.size(); first += group)
        mark_group(head, head / run, std::span(live).subspan(first, group), keys);
    }
  }

 private:
  int64_t row(int64_t sample, int64_t position, int64_t length) const {
    return mask_.is_time_major ? position * mask_.samples + sample : sample * length + position;
  }

  /// Returns for each key, and for the end, how many keys before it the mask leaves visible.
  std::vector<int64_t> count_visible(const Stack& mask, int64_t head, int64_t query,
                                     double otherwise) {
    std::vector<int64_t> counts(mask_.keys + 1);
    for (int64_t key = 0; key < mask_.keys; ++key) {
      const double value = mask.at(head, query, key, otherwise);
      const bool is_hidden = static_cast<float>(value) <= Attention::hiding_bias;
      if (!is_hidden && value <= -1000) found_.weak_mask = std::min(found_.weak_mask, value);
      counts[key + 1] = counts[key] + (is_hidden ? 0 : 1);
    }
    return counts;
  }

  /// The queries share their bias.
  void mark_group(int64_t head, int64_t sample, std::span<const int64_t> queries, Flags& keys) {
    const int64_t all = mask_.keys;
    const std::vector<int64_t> inside = count_visible(bias_, head, queries[0], 0),
                               outside = count_visible(fill_, head, 0, -INFINITY);
    std::vector<int64_t> spans(all + 1);
    // If a query sees no key, the hidden ones share its weight.
    bool is_any_blind = is_overruled_;
    for (const int64_t query : queries) {
      const auto bound = [&](int side, int64_t least, int64_t otherwise) {
        const double value = spans_.at(head, query, side, static_cast<double>(otherwise));
        return std::clamp(static_cast<int64_t>(value), least, all);
      };
      const int64_t first = bound(0, 0, 0), end = bound(1, first, all);
      is_any_blind |= inside[end] == inside[first] && outside[all] == outside[end] - outside[first];
      ++spans[first], --spans[end];
    }
    std::partial_sum(spans.begin(), spans.end(), spans.begin());
    for (int64_t key = 0; key < all; ++key) {
      if (is_any_blind || (spans[key] > 0 && inside[key + 1] > inside[key]) ||
          (spans[key] < std::ssize(queries) && outside[key + 1] > outside[key]))
        keys[row(sample, key, all)] = 1;
    }
  }

  const KeyMask& mask_;
  Stack bias_, spans_, fill_;
  FoundRows& found_;
  bool is_overruled_ = false;
};

Flags find_reached(const RowSet& set, const Flags& from, Evaluator& evaluate, FoundRows& found) {
  // A narrow window would otherwise take a round for each few positions.
  constexpr int most_rounds = 64;
  Flags flags = from;
  for (int round = 0; round < most_rounds; ++round) {
    const Flags before = flags;
    for (const KeyMask& mask : set.masks) Sight(mask, evaluate, found).mark(before, flags);
    if (flags == before) return flags;
  }
  std::ranges::fill(flags, 1);
  return flags;
}

/// `from` is empty if it stands for all rows.
Flags find_set(const RowSet& set, const Flags& from, const Flags& other, Evaluator& evaluate,
               FoundRows& found) {
  if (set.kind == Kind::reached) return find_reached(set, from, evaluate, found);
  Flags flags(set.rows);
  if (set.kind == Kind::seen) {
    Sight(set.masks[0], evaluate, found).mark(from, flags);
  } else if (set.kind == Kind::either) {
    std::ranges::transform(from, other, flags.begin(), std::bit_or());
  } else {
    const Tensor tensor = evaluate(set.value);
    const Elements values(tensor);
    for (int64_t i = 0; i < tensor.size(); ++i) {
      if (!from.empty() && !from[i]) continue;
      if (set.kind == Kind::picked) {
        flags[values.integer(i)] = 1;
      } else {
        flags[i] = (values.real(i) == 0) == (set.kind == Kind::zero) ? 1 : 0;
      }
    }
    if (std::ranges::count(flags, 1) == 0) flags[std::ranges::find(from, 1) - from.begin()] = 1;
  }
  return flags;
}

}  // namespace

std::vector<int64_t> FoundRows::padded(int set, int64_t size) const {
  std::vector<int64_t> rows = sets[set];
  rows.resize(size, sets[set].back());
  return rows;
}

std::vector<int64_t> FoundRows::places(int set, int64_t rows) const {
  std::vector<int64_t> places(rows);
  for (int64_t place = 0; const int64_t row : sets[set]) places[row] = place++;
  return places;
}

RowFinder::RowFinder(Graph& graph, const RowSets& sets, const std::vector<int>& wanted)
    : set_count_(sets.count()) {
  std::vector<bool> is_needed(set_count_);
  for (const int set : wanted) is_needed[set] = true;
  for (int i = set_count_; i-- > 0;) {
    if (!is_needed[i]) continue;
    for (const int operand : {sets[i].from, sets[i].other}) {
      if (operand != RowSet::all) is_needed[operand] = true;
    }
    steps_.push_back({sets[i], i, sets.interleaved(i)});
  }
  std::ranges::reverse(steps_);

  std::vector<Value*> places;
  for (Step& step : steps_) {
    RowSet& set = step.set;
    if (set.kind == Kind::picked) set.value = picked_rows(set.value);
    places.push_back(&set.value);
    for (KeyMask& mask : set.masks) {
      places.insert(places.end(), {&mask.bias, &mask.spans, &mask.fill});
      for (Value& weight : mask.term_weights) places.push_back(&weight);
    }
    elements_ += set.rows;
  }
  std::erase_if(places, [](const Value* place) { return !*place; });
  Values results, inputs;
  for (const Value* place : places) results.push_back(*place);
  const Graph all = extract(graph, graph.inputs(), results);
  const std::vector<bool> is_read = needed_nodes(all);
  for (const Value input : all.inputs()) {
    if (is_read[input.node().position]) inputs.push_back(input);
  }
  formulas_ = std::make_shared<const Graph>(extract(all, inputs, all.output_values()));
  for (size_t i = 0; i < places.size(); ++i) *places[i] = formulas_->outputs[i].value;
  for (const auto& node : formulas_->nodes()) elements_ += node->types[0].size();
}

int64_t RowFinder::bytes() const {
  int64_t bytes = 0;
  for (const auto& node : formulas_->nodes())
    bytes += 4 * int64_t{sizeof(Node)} + (node->op.as<Constant>() ? node->types[0].byte_size() : 0);
  return bytes;
}

FoundRows RowFinder::find(const std::function<Tensor(Value)>& read_input) const {
  Evaluator evaluate(read_input);
  FoundRows found;
  found.sets.resize(set_count_);
  // The last entry stays empty, and stands for all rows.
  std::vector<Flags> flags(set_count_ + 1);
  const auto flags_of = [&](int set) -> Flags& {
    return flags[set == RowSet::all ? set_count_ : set];
  };
  for (const auto& [set, index, interleaved] : steps_) {
    flags[index] = find_set(set, flags_of(set.from), flags_of(set.other), evaluate, found);
    for (int64_t sample = 0; sample < interleaved; ++sample) {
      for (int64_t row = sample; row < set.rows; row += interleaved) {
        if (flags[index][row]) found.sets[index].push_back(row);
      }
    }
  }
  return found;
}

}  // namespace taut
