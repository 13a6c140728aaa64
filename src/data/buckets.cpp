#include "data/buckets.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "data/fingerprint.hpp"
#include "data/inputs.hpp"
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
  std::map<std::string, Ints> lengths = data.lengths();
  const std::map<std::string, int64_t> fixed = data.fixed_lengths(inputs);
  std::erase_if(lengths, [&](const auto& entry) {
    const auto& [name, own] = entry;
    return are_equal(own) && (!fixed.contains(name) || fixed.at(name) == own[0]);
  });
  if (lengths.empty()) return;

  // The array with the most rows decides.
  const auto& [leader, key] = *std::ranges::max_element(lengths, {}, [&](const auto& entry) {
    return std::pair(!fixed.contains(entry.first),
                     std::reduce(entry.second.begin(), entry.second.end()));
  });
  sample_lengths_ = key;
  limits_ = choose_bucket_lengths(key, fixed.contains(leader) ? 1 : options.buckets);

  paddings_.resize(limits_.size());
  for (const TensorInfo& input : inputs) {
    const std::string& name = input.name;
    if (!lengths.contains(name)) continue;
    const Ints& own = lengths.at(name);
    const int64_t longest = std::ranges::max(own),
                  room = fixed.contains(name) ? fixed.at(name) : longest;
    require<InputError>(longest <= room,
                        "sample {} of \"{}\" has the length {}, but the model takes at most {}",
                        std::ranges::max_element(own) - own.begin(), name, longest, room);
    const std::optional<double> value = options.padding.contains(name)
                                            ? options.padding.at(name)
                                            : default_padding(name, loss, input.shape.has_value());
    // A loss that shifts its labels needs two positions.
    Ints needed(limits_.size(), fixed.contains(name) ? room : std::clamp<int64_t>(room, 1, 2));
    for (int64_t i = 0; i < std::ssize(own); ++i) needed[of(i)] = std::max(needed[of(i)], own[i]);
    for (int64_t bucket = 0, length = 0; bucket < count(); ++bucket) {
      length = std::max(length, needed[bucket]);
      paddings_[bucket][name] = {length, value};
    }
  }
}

int64_t Buckets::bucket_among(const Ints& limits, int64_t sample) const {
  if (sample_lengths_.empty()) return 0;
  return std::ranges::lower_bound(limits, sample_lengths_[sample]) - limits.begin();
}

std::string Buckets::fingerprint(const Ints& lengths) const {
  if (lengths.size() <= 1) return "";
  Fingerprint hash;
  for (int64_t i = 0; i < std::ssize(sample_lengths_); ++i) hash.add(bucket_among(lengths, i));
  return hash.text();
}

void Buckets::group(Ints& order, const SampleOrder& how) const {
  if (how.bucket_lengths.size() <= 1) return;
  const int64_t batch = how.batch, batches = std::ssize(order) / batch;
  Ints sorted(order.begin(), order.begin() + batches * batch);
  std::ranges::stable_sort(
      sorted, {}, [&](int64_t sample) { return bucket_among(how.bucket_lengths, sample); });
  for (auto out = order.begin(); const int64_t index : shuffled_order(batches, mix_key(how.key, 0)))
    out = std::copy_n(sorted.begin() + index * batch, batch, out);
}

Ints choose_bucket_lengths(const Ints& lengths, int64_t count) {
  // Lengths that lie closer together than this share a bucket, which bounds the search.
  const int64_t grain = std::ranges::max(lengths) / 512 + 1;
  std::map<int64_t, std::pair<int64_t, int64_t>> cells;
  for (const int64_t length : lengths) {
    auto& [longest, samples] = cells[length / grain];
    longest = std::max(longest, length), ++samples;
  }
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

// Fisher-Yates. With 64 random bits, the bias of the remainder is far too small to matter.
Ints shuffled_order(int64_t count, uint64_t key) {
  Ints order = indices_up_to(count);
  for (uint64_t i = 1; i < order.size(); ++i) std::swap(order[i], order[mix_key(key, i) % (i + 1)]);
  return order;
}

}  // namespace taut
