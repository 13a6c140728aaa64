#include "ranks/consensus.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <nlohmann/json.hpp>

#include "base/errors.hpp"

namespace taut {
namespace {

using Json = nlohmann::json;

constexpr std::string_view leaving = "end the process";

/// This rank stops because a peer has failed. That peer reports the reason.
struct PeerFailed : std::exception {};

struct RunningProgram {
  const Ints& peers;
  bool has_passed = false;
};
thread_local RunningProgram* current_run = nullptr;
/// Whether all ranks are already throwing the last barrier's error, and so need no further barrier.
thread_local bool is_failure_shared = false;

template <class E>
bool is(const std::exception& error) {
  return dynamic_cast<const E*>(&error) != nullptr;
}

Json describe(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const PeerFailed&) {
    return nullptr;
  } catch (const BudgetError& error) {
    return {{"message", error.what()}, {"kind", "budget"}, {"minimum", error.minimum_bytes()}};
  } catch (const std::exception& error) {
    const char* const kind = is<InputError>(error)         ? "input"
                             : is<ModelError>(error)       ? "model"
                             : is<UnsupportedError>(error) ? "unsupported"
                                                           : "other";
    return {{"message", error.what()}, {"kind", kind}};
  }
}

[[noreturn]] void throw_failure_of(const Json& failure, size_t rank) {
  Error error(failure["message"].get<std::string>());
  add_context(error, fmt::format("rank {} has failed", rank));
  const Json& kind = failure["kind"];
  if (kind == "budget") throw BudgetError(error.what(), failure["minimum"]);
  if (kind == "input") throw InputError(error.what());
  if (kind == "model") throw ModelError(error.what());
  if (kind == "unsupported") throw UnsupportedError(error.what());
  throw Error(error);
}

void require_no_failure(const std::vector<Json>& all, const std::exception_ptr& own) {
  // Of several budgets, only the largest works on all.
  const auto weight = [](const Json& each) -> int64_t {
    return each["failure"].is_null() ? -1 : each["failure"].value("minimum", INT64_MAX);
  };
  const auto worst = std::ranges::max_element(all, {}, weight);
  if (weight(*worst) < 0) return;
  if (weight(all[Network::get().rank()]) == weight(*worst)) std::rethrow_exception(own);
  throw_failure_of((*worst)["failure"], worst - all.begin());
}

void require_agreement(const std::vector<Json>& all) {
  std::map<std::string, size_t> first_to_claim;
  for (size_t rank = 0; rank < all.size(); ++rank) {
    require<InputError>(all[rank]["purpose"] == all[0]["purpose"],
                        "rank 0 is about to {}, but rank {} to {}\n  hint: all ranks must make the "
                        "same calls, in the same order.",
                        all[0]["purpose"].get<std::string>(), rank,
                        all[rank]["purpose"].get<std::string>());
    for (const auto& [subject, claim] : all[rank]["claims"].items()) {
      const size_t first = first_to_claim.emplace(subject, rank).first->second;
      const Json& other = all[first]["claims"][subject];
      if (claim == other) continue;
      fail<InputError>("the ranks disagree on {}\n  rank {}: {}\n  rank {}: {}", subject, first,
                       other.get<std::string>(), rank, claim.get<std::string>());
    }
  }
}

std::vector<Json> gather_reports(std::string_view purpose, const RankReport& report,
                                 const std::exception_ptr& failure) {
  // This is CBOR, because JSON text would refuse a name that is not UTF-8.
  std::string message;
  Json::to_cbor({{"purpose", purpose},
                 {"claims", report.claims},
                 {"notes", report.notes},
                 {"failure", failure ? describe(failure) : Json()}},
                message);
  std::vector<Json> all;
  for (const std::string& each : Network::get().all_gather(message))
    all.push_back(Json::from_cbor(each));
  return all;
}

std::vector<RankReport> conclude(std::string_view purpose, const RankReport& report,
                                 const std::exception_ptr& failure) {
  const std::vector<Json> all = gather_reports(purpose, report, failure);
  try {
    require_no_failure(all, failure);
    require_agreement(all);
  } catch (...) {
    is_failure_shared = true;
    throw;
  }
  std::vector<RankReport> reports(all.size());
  for (size_t i = 0; i < all.size(); ++i) all[i]["notes"].get_to(reports[i].notes);
  return reports;
}

void give_verdict(const Ints& peers, const std::exception_ptr& failure) {
  Network::get().end_exchanges(peers);
  conclude("finish a step", {}, failure);
}

/// After a failure it leaves MPI open, which is what makes the launcher end the other ranks.
void leave(int status, void* joined) {
  Network& network = Network::get();
  if (status != 0 || ::getpid() != *static_cast<pid_t*>(joined) || !network.is_open()) return;
  const auto leaves = [](const Json& each) { return each["purpose"] == leaving; };
  while (!std::ranges::all_of(gather_reports(leaving, {}, nullptr), leaves)) {
  }
  network.close();
}

}  // namespace

Network& join_network() {
  Network& network = Network::get();
  static pid_t joined = ::getpid();
  [[maybe_unused]] static const int registered = ::on_exit(leave, &joined);
  return network;
}

std::vector<RankReport> agree(std::string_view purpose, const std::function<RankReport()>& work) {
  RankReport report;
  std::exception_ptr failure;
  is_failure_shared = false;
  try {
    report = work();
  } catch (const std::exception&) {
    if (is_failure_shared) throw;
    failure = std::current_exception();
  }
  return conclude(purpose, report, failure);
}

void run_on_all_ranks(const Ints& peers, const std::function<void()>& work) {
  RunningProgram run = {peers};
  current_run = &run;
  is_failure_shared = false;
  try {
    work();
    current_run = nullptr;
  } catch (const std::exception& error) {
    current_run = nullptr;
    if (run.has_passed) {
      fmt::print(stderr, "error: rank {} has failed in the middle of an update\n  {}\n",
                 Network::get().rank(), error.what());
      Network::get().abort();
    }
    if (!is_failure_shared) give_verdict(peers, std::current_exception());
    throw;
  }
}

void pass_verdict() {
  if (!current_run) fail_internally("a program with a verdict was run alone");
  give_verdict(current_run->peers, nullptr);
  current_run->has_passed = true;
}

void give_up_with_peer() { throw PeerFailed(); }

}  // namespace taut
