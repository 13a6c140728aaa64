#include "data/rows/row.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "data/rows/readers.hpp"
#include "data/rows/spelling.hpp"
#include "taut/samples.hpp"

namespace taut {
namespace {

bool is_table(const std::string& path) {
  return lower_case(path).ends_with(".csv") || lower_case(path).ends_with(".tsv");
}

}  // namespace

const Cell* Row::find(std::string_view name) const {
  const Cell* found = nullptr;
  for (const Cell& cell : cells) {
    if (!is_same_word(cell.name, name)) continue;
    require<InputError>(!found, "two columns are named \"{}\"", name);
    found = &cell;
  }
  return found;
}

const Cell& Row::at(std::string_view name, std::string_view hint) const {
  if (const Cell* cell = find(name)) return *cell;
  std::vector<std::string> names;
  names.reserve(cells.size());
  for (const Cell& cell : cells) names.push_back(excerpt(cell.name));
  fail<InputError>("it has no \"{}\", but {}{}{}", name,
                   names.empty() ? "nothing" : quoted_list(names),
                   hint.empty() ? "" : "\n  hint: ", hint);
}

bool is_sample_file(const std::string& path) {
  const std::string name = lower_case(path);
  return is_table(name) || name.ends_with(".jsonl") || name.ends_with(".ndjson") ||
         name.ends_with(".json");
}

void read_rows(const std::string& path, const RowVisitor& visit) {
  require<InputError>(is_sample_file(path),
                      "cannot read rows from \"{}\": its name must end in .jsonl, .csv or .tsv",
                      path);
  Lines lines(path);
  Row row;
  try {
    is_table(path) ? read_delimited(lines, row, visit) : read_json_lines(lines, row, visit);
  } catch (Error& error) {
    add_context(error, "cannot read " + describe_line(path, row.line));
    throw;
  }
}

std::string describe_line(const std::string& path, int64_t line) {
  return fmt::format("line {} of \"{}\"", line, path);
}

}  // namespace taut
