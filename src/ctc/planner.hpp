#pragma once

#include <string>
#include <utility>
#include <vector>

#include "taut/ctc_plan.hpp"

namespace taut::ctc {

struct PlanAccess {
  template <class Kind>
  static Plan wrap(const Kind& held) {
    Plan plan;
    plan.held_ = held;
    return plan;
  }
};

/// Returns the splits of a plan, under the keys of its profile.
std::vector<std::pair<std::string, int64_t>> splits_of(const Plan& plan);

// These do the work of plan_loss and plan_inference, for a number of threads that is not 0.
Plan choose_plan(const LossProblem& problem, const PlanOptions& options);
Plan choose_plan(const InferenceProblem& problem, const PlanOptions& options);

/// Returns the least scratch with which the loss can be computed.
int64_t least_scratch_bytes(const LossProblem& problem);

/// Returns a rough estimate of the time that the plan takes.
double cycles_of(const LossPlan& plan);

/// Throws InputError unless the plan is of the right kind, and for a problem at least this large.
void require_serves(const Plan& plan, const LossProblem& problem);
void require_serves(const Plan& plan, const InferenceProblem& problem);

}  // namespace taut::ctc
