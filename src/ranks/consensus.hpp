#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "ranks/network.hpp"

// Ranks reach a barrier before each thing that they do together. There a failure or a disagreement
// becomes an error on all of them, where it would otherwise leave some waiting.

namespace taut {

/// What one rank tells the others at a barrier.
struct RankReport {
  /// The keys are subjects, such as "the optimizer". All ranks that name a subject must say the
  /// same of it.
  std::map<std::string, std::string> claims;
  /// These are passed on unchecked.
  std::map<std::string, Ints> notes;
};

/// Returns the network, and sees to it that the ranks reach one more barrier when the process
/// exits.
Network& join_network();

/// Does `work`, waits for all ranks, and returns their reports. It throws on all if the work
/// failed on any, if their claims differ, or if they came for another `purpose`, such as "save".
/// The work may have barriers of its own.
std::vector<RankReport> agree(std::string_view purpose, const std::function<RankReport()>& work);

/// Does `work`, which runs a program that has one Verdict and exchanges with these peers. A failure
/// before the verdict is thrown on all ranks. One after it ends the job, since the others are by
/// then in collectives that cannot be called off.
void run_on_all_ranks(const Ints& peers, const std::function<void()>& work);
/// The Verdict's kernel calls this.
void pass_verdict();
/// An Exchange calls this when its peer has failed.
[[noreturn]] void give_up_with_peer();

}  // namespace taut
