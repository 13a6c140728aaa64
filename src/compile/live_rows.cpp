#include "compile/live_rows.hpp"

#include <algorithm>
#include <bit>

#include "ops/shape.hpp"
#include "passes/rows/pack_rows.hpp"

namespace taut {
namespace {

// These are in operations of the forward pass. Below them, finding the rows and compiling for their
// number would take longer than the rows that are saved.
constexpr double least_work = 2e8, least_work_per_node = 5e5, least_work_per_element = 2e4;
// Packing costs some copies.
constexpr double least_gain = 0.05;

double work_of(const Demands& demands) {
  double work = demands.whole_work;
  for (const int set : demands.packed_sets())
    work += demands.work_per_row[set] * static_cast<double>(demands.sets.most(set));
  return work;
}

}  // namespace

RowChooser::RowChooser(Graph& graph, const Job& job, MicroBatches batches)
    : batches_(std::move(batches)),
      is_forced_(job.compiler.pack_rows == experimental::RowPacking::always),
      // Under a budget, compiling takes a search, and few programs can be kept.
      most_waste_(job.budget.is_named ? 0.25 : 0.0625) {
  const double all = product_work(graph);
  const double least =
      std::max(least_work, least_work_per_node * static_cast<double>(graph.nodes().size()));
  if (all == 0 || (all < least && !is_forced_)) return;
  work_ = all, dense_work_ = work_of(Demands(graph, false));
  const Demands demands(graph, true);
  kept_by_ = demands.kept_by, whole_work_ = demands.whole_work;

  double at_stake = 0;
  const std::vector<int> packed = demands.packed_sets();
  for (const int set : packed) {
    const PackedSet& own =
        sets_.emplace_back(PackedSet{set, demands.sets[set].rows, demands.sets.most(set),
                                     demands.work_per_row[set], demands.sets.reads_data(set)});
    if (own.reads_data) at_stake += own.work_per_row * static_cast<double>(own.most);
  }
  if (at_stake == 0 || (!is_forced_ && at_stake < std::max(least, least_gain * all))) return;
  finder_.emplace(graph, demands.sets, packed);
  if (is_forced_ || at_stake >= least_work_per_element * static_cast<double>(finder_->elements()))
    return;
  finder_.reset();
  kept_by_ = "a mask that is too large to search";
}

std::vector<FoundRows> RowChooser::find(const ValueSource& values) const try {
  const auto is_missing = [&](Value input) { return !values(input.name()); };
  if (!finder_ || std::ranges::any_of(finder_->inputs(), is_missing)) return {};
  std::vector<FoundRows> found;
  for (int64_t part = 0; part < batches_.count; ++part) {
    std::vector<Tensor> held;
    found.push_back(finder_->find([&](Value input) {
      const Tensor& whole = held.emplace_back(*values(input.name()));
      const int64_t skipped = batches_.inputs.contains(input.name()) ? part : 0;
      return Tensor::borrow(input.dtype(), input.shape(),
                            Elements(whole).address(skipped * input.size()));
    }));
  }
  return found;
} catch (const InputError&) {
  return {};  // The program makes the same check, and reports it in its turn.
}

double RowChooser::work_with(const Ints& sizes) const {
  double work = whole_work_;
  for (const PackedSet& set : sets_)
    work += set.work_per_row * static_cast<double>(sizes[set.index]);
  return work;
}

/// Sizes are multiples of a power of two, so that many batches share a program. The less a set's
/// rows cost, the coarser its steps are.
Ints RowChooser::sizes_for(const std::vector<FoundRows>& found) const {
  Ints sizes(found[0].sets.size());
  for (const PackedSet& set : sets_) {
    for (const FoundRows& part : found)
      sizes[set.index] = std::max(sizes[set.index], std::ssize(part.sets[set.index]));
  }
  const double spare = most_waste_ * work_with(sizes);
  for (const PackedSet& set : sets_) {
    if (!set.reads_data) continue;
    int64_t& size = sizes[set.index];
    // Even a set that has no products has copies, and keys to load.
    const double rows = std::min(spare / set.work_per_row, static_cast<double>(2 * size));
    const auto step =
        static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max(rows, 4.0))));
    size = std::min(round_up(size, step), set.most);
  }
  return sizes;
}

LiveRows RowChooser::choose(const ValueSource& values) const {
  LiveRows live = dense();
  const std::vector<FoundRows> found = find(values);
  if (found.empty()) return live;
  if (found[0].weak_mask < 0 && live.kept_by.empty()) {
    live.kept_by = fmt::format("an attention mask of only {:g}, which large scores could overcome",
                               found[0].weak_mask);
  }
  const Ints sizes = sizes_for(found);
  if (!is_forced_ && work_with(sizes) > (1 - least_gain) * dense_work_) return live;

  live.sizes = sizes, live.share = work_with(sizes) / work_;
  for (const PackedSet& set : sets_) {
    if (!set.reads_data) continue;
    std::vector<int64_t> rows, places;
    for (const FoundRows& part : found) {
      std::ranges::copy(part.padded(set.index, sizes[set.index]), std::back_inserter(rows));
      std::ranges::copy(part.places(set.index, set.rows), std::back_inserter(places));
    }
    live.feeds[rows_input(set.index)] = Tensor({std::ssize(rows)}, rows);
    live.feeds[places_input(set.index)] = Tensor({std::ssize(places)}, places);
  }
  return live;
}

int64_t RowChooser::bytes() const { return finder_ ? finder_->bytes() : 0; }

int64_t RowChooser::working_bytes() const {
  if (!finder_) return 0;
  // Each row has its place and its number, in a list and in a tensor.
  int64_t numbers = finder_->elements();
  for (const PackedSet& set : sets_) numbers += 4 * set.rows * batches_.count;
  return numbers * size_of(DType::i64);
}

}  // namespace taut
