#include "data/buckets.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "data/fingerprint.hpp"
#include "data/inputs.hpp"
#include "data/shuffle.hpp"
#include "ops/random.hpp"
#include "train/objective.hpp"

namespace taut {
namespace {

// More would push each other out of the cache of programs.
constexpr int64_t max_buckets = 16;

/// Returns a padding that the loss will not count, if the array holds its labels or targets.
std::optional<double> default_padding(const std::string& name, const Loss& loss,
                                      bool is_model_input) {
  const std::vector<std::string> truths = truth_names(loss);
  // The data set's own is what the models of Hugging Face, which compute their loss, ignore.
  if (truths.empty()) return std::nullopt;
  if (name != truths[0]) return 0;
  if (const auto* ctc = std::get_if<CTC>(&loss)) return ctc->target_lengths.empty() ? -1 : 0;
  const auto* entropy = std::get_if<CrossEntropy>(&loss);
  require<InputError>(
      entropy && !is_model_input,
      "the samples of \"{}\" differ in length, and the loss would count their padding\n  hint: {}",
      name,
      entropy ? "give the labels as an array of their own."
              : "name a value in `padding` if that is meant.");
  return static_cast<double>(entropy->ignore_index);
}

/// Chooses at most `count` of the lengths, ascending, so that padding each length to the next one
/// adds as little as possible.
Ints choose_bucket_lengths(const Scratch& lengths, int64_t longest_of_all, int64_t count) {
  // Lengths that lie closer together than this share a bucket, which bounds the search.
  const int64_t grain = longest_of_all / 512 + 1;
  std::map<int64_t, std::pair<int64_t, int64_t>> cells;
  for_each_integer(lengths, [&](int64_t /*sample*/, int64_t length) {
    auto& [longest, samples] = cells[length / grain];
    longest = std::max(longest, length), ++samples;
  });
  Ints ends = {0}, before = {0};
  for (const auto& entry : cells)
    ends.push_back(entry.second.first), before.push_back(before.back() + entry.second.second);

  // best[j]: the least padded size of the first j cells, and the lengths that give it.
  std::vector<std::pair<double, Ints>> best(ends.size(), {INFINITY, {}});
  best[0].first = 0;
  for (int64_t bucket = 0; bucket < count; ++bucket) {
    for (size_t j = ends.size() - 1; j > 0; --j) {
      for (size_t i = 0; i < j; ++i) {
        const double size = best[i].first + static_cast<double>(before[j] - before[i]) *
                                                static_cast<double>(ends[j]);
        if (size >= best[j].first) continue;
        best[j] = {size, best[i].second};
        best[j].second.push_back(ends[j]);
      }
    }
  }
  return best.back().second;
}

int64_t bucket_among(const Ints& limits, int64_t length) {
  return std::ranges::lower_bound(limits, length) - limits.begin();
}

/// What the lengths of one array's samples come to.
struct Lengths {
  int64_t total = 0, shortest = INT64_MAX, longest = 0, longest_sample = 0;
  std::array<int64_t, max_buckets> longest_in_bucket{};
};

std::map<std::string, Lengths> sum_up_lengths(const Dataset& data) {
  std::map<std::string, Lengths> all;
  int64_t sample = 0;
  data.visit_lengths([&](const auto& lengths) {
    for (const auto& [name, length] : lengths) {
      Lengths& own = all[name];
      own.total += length, own.shortest = std::min(own.shortest, length);
      if (length > own.longest) own.longest = length, own.longest_sample = sample;
    }
    ++sample;
  });
  return all;
}

}  // namespace

Buckets::Buckets(const Dataset& data, const std::vector<TensorInfo>& inputs, const Loss& loss,
                 const FitOptions& options)
    : paddings_(1) {
  require<InputError>(1 <= options.buckets && options.buckets <= max_buckets,
                      "buckets must be from 1 to {}, but is {}", max_buckets, options.buckets);
  for (const auto& entry : options.padding) {
    require<InputError>(data.shapes().contains(entry.first),
                        "there is no input \"{}\" to pad; there are {}", entry.first,
                        quoted_list(keys_of(data.shapes())));
  }
  std::map<std::string, Lengths> lengths = sum_up_lengths(data);
  const std::map<std::string, int64_t> fixed = data.fixed_lengths(inputs);
  std::erase_if(lengths, [&](const auto& entry) {
    const auto& [name, own] = entry;
    return own.shortest == own.longest && (!fixed.contains(name) || fixed.at(name) == own.longest);
  });
  if (lengths.empty()) return;

  // The array with the most rows decides.
  const std::string leader = std::ranges::max_element(lengths, {}, [&](const auto& entry) {
                               return std::pair(!fixed.contains(entry.first), entry.second.total);
                             })->first;
  data.visit_lengths([&](const auto& own) { sample_lengths_.append_integer(own.at(leader)); });
  limits_ = choose_bucket_lengths(sample_lengths_, lengths.at(leader).longest,
                                  fixed.contains(leader) ? 1 : options.buckets);
  data.visit_lengths([&](const auto& own) {
    const int64_t bucket = bucket_among(limits_, own.at(leader));
    for (auto& [name, all] : lengths)
      all.longest_in_bucket[bucket] = std::max(all.longest_in_bucket[bucket], own.at(name));
  });

  paddings_.resize(limits_.size());
  for (const TensorInfo& input : inputs) {
    const std::string& name = input.name;
    if (!lengths.contains(name)) continue;
    const Lengths& own = lengths.at(name);
    const int64_t longest = own.longest, room = fixed.contains(name) ? fixed.at(name) : longest;
    require<InputError>(longest <= room,
                        "sample {} of \"{}\" has the length {}, but the model takes at most {}",
                        own.longest_sample, name, longest, room);
    const std::optional<double> value = options.padding.contains(name)
                                            ? options.padding.at(name)
                                            : default_padding(name, loss, input.shape.has_value());
    // A loss that shifts its labels needs two positions.
    int64_t length = fixed.contains(name) ? room : std::clamp<int64_t>(room, 1, 2);
    for (int64_t bucket = 0; bucket < count(); ++bucket) {
      length = std::max(length, own.longest_in_bucket[bucket]);
      paddings_[bucket][name] = {length, value};
    }
  }
}

int64_t Buckets::of(int64_t sample) const {
  return limits_.size() <= 1 ? 0 : bucket_among(limits_, sample_lengths_.integers(sample, 1)[0]);
}

std::string Buckets::fingerprint(const Ints& lengths) const {
  if (lengths.size() <= 1) return "";
  Fingerprint hash;
  for_each_integer(sample_lengths_, [&](int64_t /*sample*/, int64_t length) {
    hash.add(bucket_among(lengths, length));
  });
  return hash.text();
}

Scratch Buckets::shuffle(int64_t count, const SampleOrder& how) const {
  if (how.bucket_lengths.size() <= 1 || limits_.empty()) return shuffled_order(count, how.key);
  // Each sample takes its class along, since looking that up in shuffled order would be slow.
  const int64_t classes = std::ssize(how.bucket_lengths) + 1, batches = count / how.batch;
  const Scratch mixed = shuffled(count, how.key, [&](const auto& add) {
    for_each_integer(sample_lengths_, [&](int64_t sample, int64_t length) {
      add(sample * classes + bucket_among(how.bucket_lengths, length));
    });
  });
  Scratch sorted, order;
  Queues by_class(classes);
  for_each_integer(mixed, [&](int64_t place, int64_t entry) {
    // The samples after the last whole batch stay where they are.
    const int64_t sample = entry / classes;
    place < batches* how.batch ? by_class.push(entry % classes, place, sample)
                               : order.write_integers(place, {&sample, 1});
  });
  for (int64_t each = 0; each < classes; ++each)
    by_class.drain(each, [&](int64_t /*place*/, int64_t sample) { sorted.append_integer(sample); });
  for_each_integer(shuffled_order(batches, mix_key(how.key, 0)), [&](int64_t to, int64_t from) {
    order.write_integers(to * how.batch, sorted.integers(from * how.batch, how.batch));
  });
  return order;
}

}  // namespace taut
