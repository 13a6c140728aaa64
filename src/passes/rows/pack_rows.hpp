#pragma once

#include <string>

#include "passes/rows/demands.hpp"

namespace taut {

/// The inputs that list the rows of a set that data decides, as FoundRows' `padded` and `places`
/// do.
std::string rows_input(int set);
std::string places_input(int set);

/// Makes the nodes that the demands call packed compute only their rows. `sizes` has the packed
/// size of each set that data decides, by its index; the graph gets the inputs above for those.
bool pack_rows(Graph& graph, const Demands& demands, const Ints& sizes);

/// Does that for the rows that no batch needs, as when a classifier reads one position.
///
/// Expects: no dead code, which would count as a reader.
bool pack_constant_rows(Graph& graph);

}  // namespace taut
