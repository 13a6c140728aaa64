#include "api/batches.hpp"

#include <algorithm>

#include "api/inputs.hpp"
#include "ops/random.hpp"

namespace taut {
namespace {

Dataset only_inputs(const std::vector<TensorInfo>& inputs, const Dataset& data) {
  require_all_given(inputs, keys_of(data.shapes()));
  std::vector<std::string> names;
  names.reserve(inputs.size());
  for (const TensorInfo& input : inputs) names.push_back(input.name);
  return data.selected(names);
}

}  // namespace

Batches::Batches(const Session& session, const std::vector<TensorInfo>& inputs, const Dataset& data,
                 Sizes sizes, std::string_view role)
    : data_(only_inputs(inputs, data)),
      samples_(data_.size()),
      sizes_(sizes),
      is_fixed_(fixed_batch(inputs).has_value()) {
  require<InputError>(samples_ > 0, "the {} data has no samples", role);
  const std::string fixed =
      sizes.replicas == 1
          ? std::to_string(sizes.micro)
          : fmt::format("{} on each of {} replicas", sizes.micro / sizes.replicas, sizes.replicas);
  require<InputError>(usable_from(0) > 0,
                      "the {} data has {} samples, but the model was exported for batches of {}",
                      role, samples_, fixed);
  if (usable_from(0) == samples_) return;
  const std::string why =
      is_fixed_ ? fmt::format("the model was exported for batches of exactly {}", fixed)
                : "the last batch must make equal micro-batches";
  session.warn(fmt::format("{}, so {} of the {} {} samples are left out of each epoch", why,
                           samples_ - usable_from(0), samples_, role));
}

int64_t Batches::usable_from(int64_t first) const {
  const int64_t left = samples_ - first, last = left % sizes_.batch;
  if (is_fixed_) return left - left % sizes_.micro;
  // What the last batch left out makes no further one.
  if (first > 0 && first >= usable_from(0)) return 0;
  return sizes_.may_cut_finer || last == 0 ? left : left - last % ceil_div(last, sizes_.micro);
}

int64_t Batches::count_from(int64_t first) const {
  return usable_from(first) == 0 ? 0 : (usable_from(first) - 1) / sizes_.batch + 1;
}

int64_t Batches::size_at(int64_t first) const { return std::min(sizes_.batch, usable_from(first)); }

int64_t Batches::micro_batches_at(int64_t first) const {
  return count_micro_batches(size_at(first), sizes_.micro);
}

Batches::Share Batches::read(int64_t first, std::span<const int64_t> order,
                             const Team& team) const {
  const int64_t micro = size_at(first) / micro_batches_at(first);
  const auto start_of = [&](int64_t replica) { return ceil_div(micro * replica, team.replicas()); };
  const int64_t count = start_of(team.replica() + 1) - start_of(team.replica());
  Share share = {.is_filler = count == 0};
  for (int64_t at = first; at < first + size_at(first); at += micro) {
    const auto own =
        count == 0 ? order.subspan(at, 1) : order.subspan(at + start_of(team.replica()), count);
    share.rows.insert(share.rows.end(), own.begin(), own.end());
  }
  share.batch = data_.rows(share.rows);
  return share;
}

// Fisher-Yates. With 64 random bits, the bias of the remainder is far too small to matter.
std::vector<int64_t> shuffled_order(int64_t count, uint64_t key) {
  Ints order = indices_up_to(count);
  for (uint64_t i = 1; i < order.size(); ++i) std::swap(order[i], order[mix_key(key, i) % (i + 1)]);
  return order;
}

}  // namespace taut
