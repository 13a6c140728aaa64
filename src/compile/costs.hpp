#pragma once

#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "compile/pass_list.hpp"

// What saving memory costs, and what it has done to a program.

namespace taut {

/// Visits the nodes of the graph and of its calls, branches and loops.
void for_each_node(const Graph& graph, const std::function<void(Node&)>& visit);

/// Rough estimates of the seconds that work takes on one core. The back end prepares a kernel to
/// give one, so each is remembered for the nodes of the same kind.
class Costs {
 public:
  explicit Costs(Backend& backend) : backend_(backend) {}

  double of(const Node& node);
  double of(const Graph& graph);

 private:
  Backend& backend_;
  /// By the op, and then by its operands' types and whether each is a broadcast.
  std::unordered_map<Op, std::map<Ints, double>> known_;
};

double cost_of(const memory::Spills& spills);

/// These return a plan's `savings`: those that show in an optimised graph, and those that show in
/// its program.
std::vector<std::string> describe_savings(const Graph& graph, const Savings& savings);
std::vector<std::string> describe_offload(const Program& program);

/// Returns the hint for a refusal: a budget that would fit, what takes most of it, and how to
/// shrink that. `needed` is the plan's total and any idle optimizer state.
std::string refusal_hint(const Plan& smallest, int64_t needed, bool offloads);

}  // namespace taut
