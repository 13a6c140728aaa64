// Any packing can be let sink until each block rests on another or on the ground. So the search
// builds from the bottom up. At the lowest level it picks a moment, and tries each block that could
// lie there, and then none. It prefers moments with few choices, at which it has often failed.

#include <algorithm>
#include <random>
#include <span>

#include "memory/pack.hpp"

namespace taut::memory {
namespace {

struct Item {
  int64_t bytes;
  /// Among the moments at which some block starts; no others can be fuller.
  int begin, end;
  size_t block;
  /// The live bytes at the fullest moment of its life, and then a number that breaks ties.
  std::pair<int64_t, double> priority = {};

  int length() const { return end - begin; }
  bool meets(const Item& other) const { return begin < other.end && other.begin < end; }
  bool is_like(const Item& other) const {
    return bytes == other.bytes && begin == other.begin && end == other.end;
  }
};

/// An item that has no place yet.
struct Open {
  const Item* item;
  /// The top of the placed items that it meets.
  int64_t floor = 0;
  /// It has been tried on that floor, and so waits for a higher one.
  bool waits = false;
};

class PackingSearch {
 public:
  PackingSearch(const std::vector<Block>& blocks, int64_t capacity)
      : capacity_(capacity), offsets_(blocks.size()) {
    std::vector<int> starts;
    for (const Block& block : blocks) starts.push_back(block.first);
    std::ranges::sort(starts);
    starts.erase(std::unique(starts.begin(), starts.end()), starts.end());
    const auto count_to = [&](int time) {
      return static_cast<int>(std::ranges::upper_bound(starts, time) - starts.begin());
    };
    for (size_t i = 0; i < blocks.size(); ++i) {
      const auto [bytes, first, last] = blocks[i];
      if (bytes > 0) items_.push_back({bytes, count_to(first) - 1, count_to(last), i});
    }
    std::ranges::stable_sort(items_, {}, &Item::begin);
    moments_.resize(starts.size());
    failures_.resize(starts.size());
  }

  /// Returns false if there is no packing, or when the effort is spent.
  bool run(int64_t effort) {
    std::vector<Open> all;
    int64_t descent = 0;
    for (const Item& item : items_) {
      all.push_back({&item});
      descent += effort_for(item) * std::ssize(items_) / 2;
    }
    if (descent > effort) return false;
    for (const Item& item : items_) {
      for (Moment& moment : life_of(item)) moment.bytes += item.bytes;
    }
    for (Item& item : items_)
      item.priority.first = std::ranges::max(life_of(item), {}, &Moment::bytes).bytes;

    // An early mistake takes for ever to undo, so it starts again: mostly soon, and sometimes late.
    for (uint32_t attempt = 1; effort > 0; ++attempt) {
      shuffle(attempt);
      effort -= effort_ = std::min(effort, 2 * descent * (attempt & -attempt));
      if (place_all(all)) return true;
      if (effort_ > 0) return false;
    }
    return false;
  }

  const std::vector<int64_t>& offsets() const { return offsets_; }

 private:
  /// A summary of the unplaced items that are live at one moment.
  struct Moment {
    int64_t lowest = INT64_MAX, bytes = 0;
    int candidates = 0;
  };

  static int64_t effort_for(const Item& item) { return item.length() + 8; }
  std::span<Moment> life_of(const Item& item) {
    return {moments_.begin() + item.begin, moments_.begin() + item.end};
  }

  void shuffle(uint32_t attempt) {
    std::mt19937 random(attempt);
    for (Item& item : items_) {
      const double noise = attempt == 1 ? 1 : 1 + 0x1p-32 * random();
      item.priority.second = noise * item.length() * (attempt % 2 == 0 ? item.bytes : 1);
    }
    for (double& count : failures_) count /= 2;
  }

  /// Groups that never meet are placed one after another, and a failure in one is final.
  bool place_all(std::span<Open> open) {
    while (!open.empty()) {
      size_t count = 1;
      for (int end = open[0].item->end; count < open.size() && open[count].item->begin < end;)
        end = std::max(end, open[count++].item->end);
      if (!place_group(open.first(count))) return false;
      open = open.subspan(count);
    }
    return true;
  }

  /// The moment to fill next at this level, or -1 if the items cannot fit any more.
  int choose_moment(std::span<const Open> group, int64_t level) {
    const int begin = group[0].item->begin;
    int end = begin;
    int64_t smallest = INT64_MAX;
    for (const Open& each : group) {
      end = std::max(end, each.item->end);
      smallest = std::min(smallest, each.item->bytes);
    }
    std::fill(moments_.begin() + begin, moments_.begin() + end, Moment());
    for (const auto& [item, floor, waits] : group) {
      effort_ -= effort_for(*item);
      // It would fit below all that is to come, and that has been tried.
      if (waits && floor + item->bytes <= level) return -1;
      const int64_t lowest = waits ? level + smallest : floor;
      for (Moment& moment : life_of(*item)) {
        moment.lowest = std::min(moment.lowest, lowest);
        moment.bytes += item->bytes;
        moment.candidates += lowest == level;
      }
    }
    const auto freedom = [&](int i) {
      const int choices = moments_[i].candidates + (level + moments_[i].bytes < capacity_);
      return std::pair(choices / (1 + failures_[i]), -moments_[i].bytes);
    };
    int best = -1;
    for (int i = begin; i < end; ++i) {
      if (moments_[i].lowest + moments_[i].bytes > capacity_) {
        ++failures_[i];
        return -1;
      }
      if (moments_[i].candidates > 0 && (best < 0 || freedom(i) < freedom(best))) best = i;
    }
    return best;
  }

  /// Leaves the group as it found it.
  bool place_group(std::span<Open> group) {
    std::vector<Open*> tried;
    bool is_placed = false;
    while (effort_ > 0 && !is_placed) {
      int64_t level = INT64_MAX;
      for (const Open& each : group) level = each.waits ? level : std::min(level, each.floor);
      const int moment = level == INT64_MAX ? -1 : choose_moment(group, level);
      if (moment < 0) break;
      const auto is_candidate = [&](const Open& each) {
        return !each.waits && each.floor == level && each.item->begin <= moment &&
               moment < each.item->end;
      };
      while (effort_ > 0) {
        const Open* best = nullptr;
        for (const Open& each : group) {
          if (is_candidate(each) && (!best || each.item->priority > best->item->priority))
            best = &each;
        }
        if (!best) break;
        const Item& item = *best->item;
        is_placed = place_above(group, best - group.data());
        if (is_placed) break;
        for (Open& twin : group) {
          if (is_candidate(twin) && twin.item->is_like(item))
            tried.emplace_back(&twin)->waits = true;
        }
      }
    }
    for (Open* each : tried) each->waits = false;
    return is_placed;
  }

  /// Puts one item on its floor, and places the rest. A copy of the group for each item would take
  /// quadratic memory, so this changes the group and then changes it back.
  bool place_above(std::span<Open> group, int64_t index) {
    const Item& item = *group[index].item;
    const int64_t level = offsets_[item.block] = group[index].floor, top = level + item.bytes;
    std::rotate(group.begin(), group.begin() + index, group.begin() + index + 1);
    const std::span rest = group.subspan(1);
    // Most of the items that are raised come from this very level, so only the others are noted.
    std::vector<std::pair<Open*, Open>> others;
    for (Open& each : rest) {
      if (!each.item->meets(item) || each.floor > top) continue;
      if (each.floor != level || each.waits) others.emplace_back(&each, each);
      if (each.floor < top) each = {each.item, top};
    }
    const bool is_placed = place_all(rest);
    for (Open& each : rest) {
      if (each.item->meets(item) && each.floor == top) each.floor = level;
    }
    for (const auto& [each, before] : others) *each = before;
    std::rotate(group.begin(), group.begin() + 1, group.begin() + index + 1);
    return is_placed;
  }

  int64_t capacity_, effort_ = 0;
  /// The items are sorted by their beginnings.
  std::vector<Item> items_;
  std::vector<Moment> moments_;
  /// The failures at each moment. Older ones count for less.
  std::vector<double> failures_;
  std::vector<int64_t> offsets_;
};

}  // namespace

std::optional<Packing> search_packing(const std::vector<Block>& blocks, int64_t capacity,
                                      int64_t effort) {
  PackingSearch search(blocks, capacity);
  if (!search.run(effort)) return std::nullopt;
  Packing packing = {search.offsets()};
  for (size_t i = 0; i < blocks.size(); ++i)
    packing.bytes = std::max(packing.bytes, packing.offsets[i] + blocks[i].bytes);
  return packing;
}

}  // namespace taut::memory
