// A graph is played through in its order. Whenever too much is live, the tensor that is needed last
// leaves (Belady's rule). Some room is held back, and then spent on starting loads early and on
// waiting for stores late, so that both overlap with the kernels.

#include "memory/spill.hpp"

#include <algorithm>
#include <climits>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <utility>

#include "base/types.hpp"
#include "memory/peak.hpp"

namespace taut::memory {
namespace {

using Phase = Operation::Phase;

constexpr int64_t held_back_share = 5, page_bytes = 4096;
// A transfer overlaps with at most this many products, and at most this many ops.
constexpr int overlapped_products = 3, overlapped_ops = 24;

/// Op i runs at time i + 1. The inputs arrive at 0, and the outputs leave after the last op.
class Spiller {
 public:
  Spiller(Module& module, int graph, const std::vector<Peak>& peaks, Spills& spills, int64_t runs)
      : module_(module),
        graph_(module.graphs[graph]),
        peaks_(peaks),
        spills_(spills),
        runs_(runs),
        end_(static_cast<int>(graph_.ops.size()) + 1),
        facts_(graph_.tensors.size()),
        profile_(end_ + 1) {
    for (size_t i = 0; i < facts_.size(); ++i) {
      facts_[i].bytes = graph_.tensors[i].bytes;
      facts_[i].can_move = facts_[i].bytes >= smallest_spill;
    }
    for (const Operation& op : graph_.ops) {
      for (const int tensor : op.results) facts_[tensor].can_move &= !op.pins_results;
    }
  }

  void run_main(const SpillRequest& request) && {
    for (int tensor = 0; tensor < std::ssize(facts_); ++tensor) {
      int& external = graph_.tensors[tensor].external;
      if (external < 0) continue;
      if (!request.is_offloaded[external]) {
        exempt(tensor);
        continue;
      }
      facts_[tensor].home = Home{std::exchange(external, -1)};
      facts_[tensor].can_move = true;
      facts_[tensor].wanted_until = INT_MAX;
    }
    note_uses();
    const auto loop = std::ranges::find(graph_.ops, Operation::Kind::loop, &Operation::kind);
    const int time = static_cast<int>(loop - graph_.ops.begin()) + 1;
    if (request.micro_batches > 0 && loop != graph_.ops.end() &&
        footprint(time) > request.limit - request.limit / held_back_share) {
      enter(*loop, time, request.micro_batches);
    }
    run(request.limit);
  }

 private:
  struct Fact {
    /// The bytes that count against this graph's limit.
    int64_t bytes = 0;
    bool can_move = false;
    /// The times of its remaining uses, with the next one last.
    std::vector<int> uses;
    std::optional<Home> home;
    /// Before this time, its home must get each change even if no op here reads that.
    int wanted_until = 0;
    /// Where a carried value goes that is no longer the tensor it came in as, and when at the
    /// earliest.
    std::optional<Home> last_home;
    int last_home_from = 0;
    /// Its home holds it from this time on.
    int ready = 1;
    int stay = -1;
    bool has_stayed = false;
  };

  struct Stay {
    int origin, tensor;
    /// The times of the first and the last op that need it.
    int first, last;
    std::optional<Home> from, to;
    int changed = -1;
    /// The earliest time for its load, and later the one that is chosen.
    int start = 0;
    /// The time at which its store is waited for.
    int finish = 0;
  };

  void exempt(int tensor) { facts_[tensor].bytes = 0, facts_[tensor].can_move = false; }

  Home home_of(int tensor) {
    Fact& fact = facts_[tensor];
    if (!fact.home) {
      fact.home = Home{-1, spills_.file_bytes};
      spills_.file_bytes += round_up(fact.bytes, page_bytes);
    }
    return *fact.home;
  }

  std::set<int> tensors_at(int time) const {
    if (time == 0) return {graph_.inputs.begin(), graph_.inputs.end()};
    if (time == end_) return {graph_.outputs.begin(), graph_.outputs.end()};
    const TensorList tensors = tensors_of(graph_.ops[time - 1]);
    return {tensors.begin(), tensors.end()};
  }

  void note_uses() {
    for (Fact& fact : facts_) fact.uses.clear();
    for (int time = end_; time >= 0; --time) {
      for (const int tensor : tensors_at(time)) facts_[tensor].uses.push_back(time);
    }
  }

  int64_t inner_bytes(const Operation& op) const {
    int64_t bytes = 0;
    for (const int callee : op.callees) bytes = std::max(bytes, peaks_[callee].bytes);
    return bytes;
  }

  int64_t footprint(int time) const {
    int64_t bytes = inner_bytes(graph_.ops[time - 1]);
    for (const int tensor : tensors_at(time)) bytes += facts_[tensor].bytes;
    return bytes;
  }

  /// Takes the large operands off the loop, and tells its body where they lie.
  void enter(Operation& loop, int time, int64_t trips) {
    loop_time_ = time;
    body_ = std::make_unique<Spiller>(module_, loop.callees[0], peaks_, spills_, trips);
    Procedure& body = body_->graph_;
    body_->note_uses();
    for (size_t i = loop.operands.size(); i-- > 2;) {
      const int outer = loop.operands[i], inner = body.inputs[i];
      const bool is_carried = i - 2 < loop.results.size();
      Fact& fact = facts_[outer];
      if (!fact.can_move || std::ranges::count(loop.operands, outer) > 1) continue;
      // The body overwrites what is carried.
      if (is_carried && (fact.home || (loop.results[i - 2] != outer && fact.uses[0] > time)))
        continue;
      body_->facts_[inner].home = home_of(outer);
      body_->facts_[inner].can_move = true;
      fact.wanted_until = std::max(fact.wanted_until, time);
      if (is_carried) {
        facts_[loop.results[i - 2]].home = fact.home;
        body_->carry(inner, body.outputs[i - 1]);
        loop.results.erase(loop.results.begin() + static_cast<int64_t>(i) - 2);
        body.outputs.erase(body.outputs.begin() + static_cast<int64_t>(i) - 1);
      }
      loop.operands.erase(loop.operands.begin() + static_cast<int64_t>(i));
      body.inputs.erase(body.inputs.begin() + static_cast<int64_t>(i));
    }
    for (const int tensor : body.inputs) body_->exempt(tensor);
    for (const int tensor : body.outputs) body_->exempt(tensor);
    note_uses();
    body_->note_uses();
    for (Fact& fact : body_->facts_) {
      if (fact.last_home && fact.uses[0] < fact.last_home_from)
        fact.uses.insert(fact.uses.begin(), fact.last_home_from);
    }
  }

  void carry(int input, int output) {
    if (input == output) {
      facts_[output].wanted_until = INT_MAX;
    } else {
      facts_[output].last_home = facts_[input].home;
      facts_[output].last_home_from = facts_[input].uses[0];
    }
  }

  void run(int64_t limit) {
    std::vector<std::vector<int>> needs(end_ + 1);
    for (int tensor = 0; tensor < std::ssize(facts_); ++tensor) {
      for (const int time : facts_[tensor].uses) needs[time].push_back(tensor);
    }
    for (int time = 0; time <= end_; ++time) play(time, needs[time], limit);
    overlap(limit);
    insert_transfers();
  }

  void play(int time, const std::vector<int>& needed, int64_t limit) {
    Operation* const op = 0 < time && time < end_ ? &graph_.ops[time - 1] : nullptr;
    const auto writes = [&](int tensor) {
      return time == 0 || (op && std::ranges::count(op->results, tensor) > 0);
    };
    for (const int tensor : needed) {
      Fact& fact = facts_[tensor];
      idle_.erase({time, tensor});
      fact.uses.pop_back();
      const bool is_read = !writes(tensor) || (op && std::ranges::count(op->operands, tensor) > 0);
      if (fact.stay < 0) arrive(tensor, time, is_read && fact.can_move);
      stays_[fact.stay].last = time;
      if (writes(tensor)) stays_[fact.stay].changed = time;
    }

    const int64_t inner = time == loop_time_ ? limit : op ? inner_bytes(*op) : 0;
    profile_[time] = inner;
    while (!idle_.empty() && live_ + inner > limit - limit / held_back_share) {
      const int tensor = idle_.extract(std::prev(idle_.end())).value().second;
      leave(tensor, true);
      facts_[tensor].ready = std::max(facts_[tensor].ready, time);
    }
    if (time == loop_time_) body_->run(std::max<int64_t>(limit - live_, 0));

    const auto rename = [&](std::span<int> tensors) {
      for (int& tensor : tensors) tensor = stays_[facts_[tensor].stay].tensor;
    };
    if (op) rename(op->operands), rename(op->results);
    if (time == end_) rename(graph_.outputs);
    for (const int tensor : needed) {
      const Fact& fact = facts_[tensor];
      if (fact.uses.empty()) {
        leave(tensor, time < fact.wanted_until);
      } else if (fact.can_move) {
        idle_.emplace(fact.uses.back(), tensor);
      }
    }
  }

  void arrive(int tensor, int time, bool loads) {
    Fact& fact = facts_[tensor];
    int own = tensor;
    if (std::exchange(fact.has_stayed, true)) {
      own = static_cast<int>(graph_.tensors.size());
      graph_.tensors.push_back(Variable(graph_.tensors[tensor]));
    }
    fact.stay = static_cast<int>(stays_.size());
    // A load that passed the loop would miss what its body stores.
    const int ready = std::max(fact.ready, time > loop_time_ ? loop_time_ + 1 : 0);
    stays_.push_back({tensor, own, time, time, loads ? fact.home : std::nullopt, {}, -1, ready});
    live_ += fact.bytes;
  }

  void leave(int tensor, bool is_wanted) {
    Fact& fact = facts_[tensor];
    Stay& stay = stays_[std::exchange(fact.stay, -1)];
    if (fact.uses.empty() && fact.last_home) {
      stay.to = fact.last_home;
      stay.changed = stay.last;
    } else if (is_wanted && stay.changed >= 0) {
      stay.to = home_of(tensor);
    }
    live_ -= fact.bytes;
  }

  /// Holds the bytes from `time` on, in this direction, while there is room. Returns how far.
  int stretch(int time, int direction, int bound, int64_t bytes, int64_t limit) {
    for (int ops = 0, products = 0; ops < overlapped_ops && products < overlapped_products; ++ops) {
      const int next = time + direction;
      if ((bound - next) * direction < 0 || profile_[next] + bytes > limit) break;
      profile_[time = next] += bytes;
      products += graph_.ops[time - 1].is_product;
    }
    return time;
  }

  void overlap(int64_t limit) {
    std::vector<int64_t> growth(end_ + 2);
    for (const Stay& stay : stays_) {
      growth[stay.first] += facts_[stay.origin].bytes;
      growth[stay.last + 1] -= facts_[stay.origin].bytes;
    }
    for (int64_t time = 0, live = 0; time <= end_; ++time) profile_[time] += live += growth[time];
    for (Stay& stay : stays_) {
      const int64_t bytes = facts_[stay.origin].bytes;
      if (stay.from) stay.start = stretch(stay.first, -1, stay.start, bytes, limit);
      if (stay.to) stay.finish = stretch(stay.last, 1, end_ - 1, bytes, limit);
    }
  }

  void insert_transfers() {
    struct Moment {
      std::vector<Operation> loads, arrivals, stores, departures;
    };
    std::vector<Moment> moments(end_ + 1);
    for (const Stay& stay : stays_) {
      const Variable& tensor = graph_.tensors[stay.tensor];
      const auto add = [&](Home home, bool is_store, auto& starts, auto& finishes) {
        const std::string name = tensor.names.empty() ? "a tensor" : '"' + tensor.names[0] + '"';
        Operation op = {.code = static_cast<int>(spills_.transfers.size()),
                        .name = (is_store ? "store " : "load ") + name,
                        .transfer = Phase::start};
        (is_store ? op.operands : op.results) = {stay.tensor};
        starts.push_back(op);
        finishes.push_back({.operands = {stay.tensor},
                            .code = op.code,
                            .name = "wait for " + name,
                            .transfer = Phase::finish});
        spills_.transfers.push_back({home, tensor.bytes, is_store});
        spills_.moved_bytes += runs_ * tensor.bytes;
      };
      if (stay.from)
        add(*stay.from, false, moments[stay.start].loads, moments[stay.first].arrivals);
      if (stay.to)
        add(*stay.to, true, moments[stay.changed].stores, moments[stay.finish].departures);
    }
    std::vector<Operation> old = std::exchange(graph_.ops, {});
    const auto append = [&](std::vector<Operation>& ops) {
      std::ranges::move(ops, std::back_inserter(graph_.ops));
    };
    for (int time = 0; time <= end_; ++time) {
      append(moments[time].loads), append(moments[time].arrivals);
      if (0 < time && time < end_) graph_.ops.push_back(std::move(old[time - 1]));
      append(moments[time].stores), append(moments[time].departures);
    }
  }

  Module& module_;
  Procedure& graph_;
  const std::vector<Peak>& peaks_;
  Spills& spills_;
  int64_t runs_;
  int end_;
  std::vector<Fact> facts_;
  std::vector<Stay> stays_;
  /// Holds (next use, tensor) for each tensor in memory that could be evicted.
  std::set<std::pair<int, int>> idle_;
  int64_t live_ = 0;
  /// The live bytes by time.
  std::vector<int64_t> profile_;
  int loop_time_ = -1;
  std::unique_ptr<Spiller> body_;
};

}  // namespace

Spills spill(Module& module, const SpillRequest& request) {
  Spills spills;
  const std::vector<Peak> peaks = find_peaks(module);
  Spiller(module, 0, peaks, spills, 1).run_main(request);
  return spills;
}

}  // namespace taut::memory
