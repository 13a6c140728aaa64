#pragma once

#include <array>
#include <string>
#include <string_view>

#include "ir/graph.hpp"

// The text form:
//
//   graph(%x: f32[2,3], weight %w: f32[2,3]) {
//     %two = constant value=f32[]{2} : f32[]
//     %y, %z = map %x, %w body=graph(%a: f32[], %b: f32[]) {
//       ...
//     } : f32[2,3], f32[2,3]
//     gate %y
//     update %w = %z
//     return %y, %z as "loss"
//   }
//
// A name with other characters than letters, digits, "_" and "." is quoted: %"a/b". "#" starts a
// comment. A graph's own name follows the word: graph "block"(...). Origins are not part of the
// text, and a region is written out for each op that shares it.

namespace taut {

/// The names are in the order of Role. "data" is left out of the text.
inline constexpr std::array<std::string_view, 5> role_names = {"data", "weight", "statistic",
                                                               "optimizer_state", "fixed"};

std::string print(const Graph& graph);

}  // namespace taut
