#include "generate/sampler.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/errors.hpp"

namespace taut {
namespace {

struct Candidate {
  float weight;
  int32_t token;

  bool operator<(const Candidate& other) const {
    return weight != other.weight ? weight > other.weight : token < other.token;
  }
};

double total_of(const std::vector<Candidate>& all) {
  return std::accumulate(all.begin(), all.end(), 0.0,
                         [](double sum, Candidate each) { return sum + each.weight; });
}

/// Keeps the likeliest candidates that have the share `top_p`. They are mostly few, so it sorts no
/// more of them than it must.
void keep_nucleus(std::vector<Candidate>& all, double top_p) {
  double missing = top_p * total_of(all);
  auto next = all.begin();
  for (auto sorted = next; next != all.end() && missing > 0; ++next) {
    if (next == sorted) {
      sorted +=
          std::min<int64_t>(std::max<int64_t>(4 * (next - all.begin()), 64), all.end() - next);
      std::partial_sort(next, sorted, all.end());
    }
    missing -= next->weight;
  }
  all.erase(next, all.end());
}

}  // namespace

int64_t choose_token(std::span<float> logits, const Sampling& sampling,
                     const std::set<int64_t>& earlier, double draw) {
  const auto penalty = static_cast<float>(sampling.repetition_penalty);
  for (const int64_t token : earlier) {
    if (token < std::ssize(logits)) logits[token] *= logits[token] < 0 ? penalty : 1 / penalty;
  }
  const auto best = std::ranges::max_element(logits);
  require<InputError>(
      std::isfinite(*best) && std::ranges::none_of(logits, [](float x) { return std::isnan(x); }),
      "the model's logits are not finite, so no token can be chosen");
  if (sampling.temperature == 0) return best - logits.begin();

  std::vector<Candidate> all(logits.size());
  for (int32_t i = 0; i < std::ssize(all); ++i) all[i] = {logits[i], i};
  if (0 < sampling.top_k && sampling.top_k < std::ssize(all)) {
    std::partial_sort(all.begin(), all.begin() + sampling.top_k, all.end());
    all.resize(sampling.top_k);
  }
  for (Candidate& each : all)
    each.weight = std::exp(static_cast<float>((each.weight - *best) / sampling.temperature));
  if (sampling.top_p < 1) keep_nucleus(all, sampling.top_p);
  double left = draw * total_of(all);
  for (const Candidate each : all) {
    left -= each.weight;
    if (left < 0) return each.token;
  }
  return best - logits.begin();
}

}  // namespace taut
