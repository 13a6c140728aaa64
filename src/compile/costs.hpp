#pragma once

#include <string>
#include <vector>

#include "compile/pass_list.hpp"

// What saving memory costs, and what it has done to a program.

namespace taut {

/// In rough seconds on one core.
double cost_of(const Node& node, Backend& backend);
double cost_of(const Graph& graph, Backend& backend);
double cost_of(const memory::Spills& spills);

/// A plan's `savings`: those that show in an optimised graph, and those that show in its program.
std::vector<std::string> describe_savings(const Graph& graph, const Savings& savings);
std::vector<std::string> describe_offload(const Program& program);

}  // namespace taut
