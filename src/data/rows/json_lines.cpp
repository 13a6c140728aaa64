#include <nlohmann/json.hpp>

#include "base/errors.hpp"
#include "data/rows/readers.hpp"
#include "data/rows/spelling.hpp"
#include "formats/limits.hpp"

namespace taut {
namespace {

// A chat template prints a tool's arguments in the order in which the file has them.
using Json = nlohmann::ordered_json;

constexpr size_t max_values = 16 * max_columns;
constexpr const char* hint =
    "hint: each line must hold one whole object, with no list around them.";

Json parse_object(const std::string& line) try {
  size_t keys = 0, values = 0;
  Json object = Json::parse(line, [&](int depth, Json::parse_event_t event, const Json&) {
    require<InputError>(depth <= max_settings_nesting, "it is nested more than {} deep",
                        max_settings_nesting);
    keys += event == Json::parse_event_t::key;
    require<InputError>(keys <= max_columns && ++values <= max_values,
                        "it has more than {} keys, or more than {} parts", max_columns, max_values);
    return true;
  });
  require<InputError>(object.is_object(), "it is a JSON {}, and no object\n  {}",
                      object.type_name(), hint);
  return object;
} catch (const Json::parse_error& error) {
  fail<InputError>("it is not JSON from byte {} on\n  {}", error.byte, hint);
} catch (const Json::out_of_range&) {
  fail<InputError>("it has a number that is too large");
}

}  // namespace

void read_json_lines(Lines& lines, Row& row, const RowVisitor& visit) {
  using enum Cell::Kind;
  for (std::string line; row.line = lines.count() + 1, lines.next(line);) {
    if (without_margins(line).empty()) continue;
    const Json object = parse_object(line);
    row.cells.clear();
    for (const auto& [key, value] : object.items()) {
      if (value.is_null()) continue;
      row.cells.push_back({std::string(without_margins(key)),
                           value.is_string() ? value.get<std::string>() : value.dump(),
                           value.is_array()    ? list
                           : value.is_object() ? Cell::Kind::object
                                               : text});
    }
    visit(row);
  }
}

}  // namespace taut
