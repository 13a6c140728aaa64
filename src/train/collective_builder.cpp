#include "train/collective_builder.hpp"

#include <algorithm>
#include <deque>
#include <map>

#include "ops/shape.hpp"

namespace taut {
namespace {

// Large enough that latency hardly counts, and small enough to start early.
constexpr int64_t bucket_bytes = 4 << 20;
constexpr size_t most_under_way = 2;

/// The indices of the messages in a bucket.
using Bucket = std::vector<size_t>;

/// Groups the messages into buckets, which are sorted by their last messages so that any two ranks
/// have their common buckets in the same order.
std::vector<Bucket> fill_buckets(const std::vector<CollectiveBuilder::Message>& messages) {
  std::map<std::pair<Ints, DType>, std::pair<Bucket, int64_t>> open;
  std::vector<Bucket> buckets;
  for (size_t i = 0; i < messages.size(); ++i) {
    const auto& [x, ranks] = messages[i];
    if (ranks.size() == 1) continue;
    const int64_t bytes = x.type().byte_size();
    // A large message goes alone, which needs no copy.
    if (bytes >= bucket_bytes / 2) {
      buckets.push_back({i});
      continue;
    }
    auto& [bucket, filled] = open[{ranks, x.dtype()}];
    bucket.push_back(i);
    filled += bytes;
    if (filled < bucket_bytes) continue;
    buckets.push_back(bucket);
    open.erase({ranks, x.dtype()});
  }
  for (const auto& entry : open) buckets.push_back(entry.second.first);
  std::ranges::sort(buckets, {}, [](const Bucket& bucket) { return bucket.back(); });
  return buckets;
}

}  // namespace

Value CollectiveBuilder::verdict(const Values& checks) {
  return token_ = emit_all(Verdict{}, joined({{token_}, checks}))[0];
}

Values CollectiveBuilder::in_bulk(Collective kind, const std::vector<Message>& messages) {
  const bool is_sum = kind == Collective::sum, is_scatter = kind == Collective::scatter;
  Values results;
  for (const auto& [x, ranks] : messages) {
    const bool is_ready = is_sum || ranks.size() > 1;
    results.push_back(is_ready ? x : is_scatter ? pick(x, 0, 0) : unsqueeze(x, 0));
  }

  std::deque<std::pair<Bucket, Values>> under_way;
  const auto finish_oldest = [&] {
    const auto [bucket, start] = under_way.front();
    under_way.pop_front();
    const Ints& ranks = messages[bucket[0]].ranks;
    const int64_t row = is_scatter ? std::ranges::find(ranks, rank_) - ranks.begin() : -1;
    const Values finish = emit_all(FinishCollective{row}, {token_, start[0], start[1]});
    token_ = finish[0];
    for (int64_t first = 0; const size_t i : bucket) {
      const Value x = messages[i].x;
      const int64_t count = is_sum ? x.size() : x.shape().back();
      results[i] = slice_axis(finish[1], finish[1].rank() - 1, first, count);
      if (is_sum) results[i] = reshape(results[i], x.shape());
      first += count;
    }
  };
  for (const Bucket& bucket : fill_buckets(messages)) {
    Values parts;
    for (const size_t i : bucket)
      parts.push_back(is_sum ? reshape(messages[i].x, {messages[i].x.size()}) : messages[i].x);
    const StartCollective op = {static_cast<int>(kind), messages[bucket[0]].ranks};
    under_way.emplace_back(bucket, emit_all(op, {token_, concat(parts, is_scatter ? 1 : 0)}));
    token_ = under_way.back().second[0];
    if (under_way.size() > most_under_way) finish_oldest();
  }
  while (!under_way.empty()) finish_oldest();
  return results;
}

}  // namespace taut
