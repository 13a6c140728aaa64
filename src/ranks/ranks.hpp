#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "ranks/consensus.hpp"
#include "taut/trainer.hpp"
#include "train/rank_layout.hpp"

namespace taut {

/// What the processes of one trainer do together outside its programs. All must make each call. A
/// process that trains alone has a form that needs no MPI.
class Ranks {
 public:
  explicit Ranks(RankLayout team) : team_(std::move(team)) {}
  virtual ~Ranks() = default;

  /// Returns the layout as the options gave it, and so without cuts that are chosen by cost.
  const RankLayout& team() const { return team_; }

  /// Does `work`, waits for all ranks, and returns their reports. See taut::agree.
  virtual std::vector<RankReport> agree(std::string_view purpose,
                                        const std::function<RankReport()>& work) const = 0;
  /// Does `work`, which runs one program. See run_on_all_ranks.
  virtual void run_program(const std::function<void()>& work) const = 0;
  virtual void broadcast(std::span<char> bytes, int root) const = 0;
  /// Only the two ranks that are concerned make these calls.
  virtual void send(int peer, std::string_view bytes) const = 0;
  virtual void receive(int peer, std::span<char> bytes) const = 0;

  /// Does `work`. If it fails on any rank, all throw.
  void together(std::string_view purpose, const std::function<void()>& work) const;
  /// Returns whether `ask` returned true on any rank.
  bool any(std::string_view purpose, const std::function<bool()>& ask) const;

 private:
  RankLayout team_;
};

/// Also gives the options this rank's share of the cores, and leaves warnings to rank 0.
std::unique_ptr<Ranks> join_ranks(TrainerOptions& options);

}  // namespace taut
