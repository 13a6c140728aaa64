#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "taut/experimental.hpp"

namespace taut {

/// The prefixes of the tensor names that Taut makes. names.cpp has the whole table.
namespace prefix {
inline constexpr std::string_view gradient = "Gradient___";
inline constexpr std::string_view combined_velocity = "Accl___";
inline constexpr std::string_view first_moment = "Accl1___";
inline constexpr std::string_view second_moment = "Accl2___";
inline constexpr std::string_view third_moment = "Accl3___";
inline constexpr std::string_view step = "Step___";
inline constexpr std::array optimizer_state = {combined_velocity, first_moment, second_moment,
                                               third_moment, step};
/// It precedes the name of 8-bit state.
inline constexpr std::string_view scales = "Scales___";
inline constexpr std::string_view accumulator = "Accum___";
inline constexpr std::string_view weight_norm = "LambR1Sq___";
inline constexpr std::string_view update_norm = "LambR2Sq___";
inline constexpr std::string_view global_norm = "GlobalNorm___";
inline constexpr std::string_view random_seed = "randomSeed___";
inline constexpr std::string_view row_count = "RowCount___";
}  // namespace prefix

inline std::string prefixed(std::string_view prefix, std::string_view name) {
  return std::string(prefix).append(name);
}

/// Removes the prefix, so that "Gradient___x" gives "x". Returns nothing if it is absent.
inline std::optional<std::string> without_prefix(std::string_view prefix, std::string_view name) {
  if (name.size() <= prefix.size() || !name.starts_with(prefix)) return std::nullopt;
  return std::string(name.substr(prefix.size()));
}

using experimental::backward_graph_name;
using experimental::edge_gradient_name;
using experimental::gradient_name;
using experimental::scoped;

}  // namespace taut
