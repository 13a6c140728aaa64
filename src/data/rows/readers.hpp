#pragma once

// Each reader fills `row` for one visit after another. If it throws, `row.line` is the bad row's.

#include "data/rows/lines.hpp"
#include "data/rows/row.hpp"

namespace taut {

/// Each line is an object. A key whose value is null counts as absent.
void read_json_lines(Lines& lines, Row& row, const RowVisitor& visit);

/// The first row names the columns, and shows whether commas, semicolons or tabs separate them.
void read_delimited(Lines& lines, Row& row, const RowVisitor& visit);

}  // namespace taut
