#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "ranks/network.hpp"

// Ranks meet before each thing that they do together. There a failure or a disagreement becomes an
// error on all of them, where it would otherwise leave some waiting.

namespace taut {

/// What one rank brings to a meeting.
struct RankReport {
  /// By subject, such as "the optimizer". All ranks that name a subject must say the same of it.
  std::map<std::string, std::string> claims;
  /// Passed on unchecked.
  std::map<std::string, Ints> notes;
};

/// The network, after seeing to it that the ranks meet once more when the process exits.
Network& join_network();

/// Does `work`, waits for all ranks, and returns their statements. It throws on all if the work
/// failed on any, if their claims differ, or if they came for another `purpose`, such as "save".
/// The work may hold meetings too.
std::vector<RankReport> agree(std::string_view purpose, const std::function<RankReport()>& work);

/// Does `work`, which runs a program that has one Verdict and exchanges with these peers. A failure
/// before the verdict is thrown on all ranks. One after it ends the job, since the others are by
/// then in collectives that cannot be called off.
void run_on_all_ranks(const Ints& peers, const std::function<void()>& work);
/// For the Verdict's kernel.
void pass_verdict();
/// For an Exchange whose peer has failed.
[[noreturn]] void give_up_with_peer();

}  // namespace taut
