#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/types.hpp"

namespace taut {

/// How a job is spread over ranks. They form replicas, each of which is a pipeline of consecutive
/// ranks and has a batch of its own.
struct RankLayout {
  int rank = 0, size = 1, stages = 1;
  bool shards_optimizer = false;
  /// The tensor that ends each stage but the last. The list is empty until the cuts are chosen.
  std::vector<std::string> cuts;
  /// By weight: the number of the first node of the file that reads it. The gradients become final
  /// in about the reverse order, which unlike any order of a compiled graph is the same on all
  /// ranks.
  std::map<std::string, int64_t> first_reads;

  bool is_alone() const { return size == 1; }
  int stage() const { return rank % stages; }
  bool is_last_stage() const { return stage() == stages - 1; }
  int replica() const { return rank / stages; }
  int replicas() const { return size / stages; }

  Ints everyone() const { return indices_up_to(size); }
  /// Returns the ranks that run these stages in any replica. The stages must ascend.
  Ints ranks_of(const Ints& own_stages) const {
    Ints ranks;
    for (int first = 0; first < size; first += stages) {
      for (const int64_t each : own_stages) ranks.push_back(first + each);
    }
    return ranks;
  }
  /// Returns the ranks of the previous and the next stage in this rank's pipeline.
  Ints neighbours() const {
    Ints ranks;
    if (stage() > 0) ranks.push_back(rank - 1);
    if (!is_last_stage()) ranks.push_back(rank + 1);
    return ranks;
  }
  bool operator==(const RankLayout&) const = default;
};

}  // namespace taut
