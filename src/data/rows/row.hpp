#pragma once

// JSON lines and tables are both read as rows of named cells, one row at a time.

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace taut {

/// The limits hold for a line of JSON, and for a table's row with all its lines.
constexpr size_t max_row_bytes = 4 << 20;
/// In JSON the keys of inner objects count too.
constexpr size_t max_columns = 16'384;

struct Cell {
  enum class Kind : uint8_t { text, list, object };

  /// A list or an object is kept as JSON, and a number as it is spelt.
  std::string name, value;
  Kind kind = Kind::text;
};

struct Row {
  /// Finds a name in any letter case, or returns null. A name that two cells have is an InputError.
  const Cell* find(std::string_view name) const;
  /// Throws an InputError that lists the names, with the `hint`, if there is no such cell.
  const Cell& at(std::string_view name, std::string_view hint = "") const;

  /// The line on which it starts, counted from 1.
  int64_t line = 0;
  std::vector<Cell> cells;
  /// Spreadsheets separate cells by semicolons where the comma is the decimal mark.
  bool allows_decimal_commas = false;
};

using RowVisitor = std::function<void(const Row&)>;

/// Visits the rows that are not blank, in the format that the file's ending names. An error of the
/// reader or of `visit` gets the file and the line as its heading.
void read_rows(const std::string& path, const RowVisitor& visit);

/// Returns a text such as `line 3 of "a.csv"`.
std::string describe_line(const std::string& path, int64_t line);

}  // namespace taut
