#include "base/errors.hpp"
#include "data/rows/readers.hpp"

#ifdef TAUT_HAS_CSV
#include <csv.h>

#include <algorithm>
#include <utility>

#include "data/rows/spelling.hpp"

namespace taut {
namespace {

using Fields = std::vector<std::string>;

constexpr const char* quoting_hint =
    "hint: put such a cell between quotes, and double each quote within it.";

/// Splits lines into fields, with libcsv.
class FieldParser {
 public:
  explicit FieldParser(char separator) {
    csv_init(&parser_, strict);
    csv_set_delim(&parser_, separator);
    csv_set_blk_size(&parser_, 64 << 10);
  }
  FieldParser(const FieldParser&) = delete;
  FieldParser& operator=(const FieldParser&) = delete;
  ~FieldParser() { csv_free(&parser_); }

  /// Returns the fields of the row that starts with `line`, and reads any more lines that it has.
  Fields parse_row(std::string line, Lines& lines) {
    has_ended_ = false;
    for (size_t bytes = 0;;) {
      bytes += line.size() + 1;
      require<InputError>(bytes <= max_row_bytes + 1,
                          "a quote is not closed within the limit of {} bytes", max_row_bytes);
      feed(line += '\n');
      if (has_ended_) break;
      require<InputError>(lines.next(line), "a quote is never closed\n  {}", quoting_hint);
    }
    require<InputError>(fields_.size() <= max_columns, "it has more than {} columns", max_columns);
    return std::exchange(fields_, {});
  }

 private:
  // Without strictness, a stray quote at a cell's start would swallow the rows behind it.
  static constexpr unsigned char lenient = CSV_REPALL_NL, strict = lenient | CSV_STRICT;

  void feed(std::string_view bytes) {
    for (bytes.remove_prefix(parse(bytes, strict)); !bytes.empty();
         bytes.remove_prefix(parse(bytes, strict))) {
      require<InputError>(parser_.quoted == 0, "a cell goes on after its closing quote\n  {}",
                          quoting_hint);
      // A quote within an unquoted cell, as in 5" nail, can only mean itself.
      if (parse(bytes.substr(0, 1), lenient) == 0) throw std::bad_alloc();
      bytes.remove_prefix(1);
    }
  }

  size_t parse(std::string_view bytes, unsigned char options) {
    const auto add_field = [](void* text, size_t size, void* self) {
      Fields& fields = static_cast<FieldParser*>(self)->fields_;
      if (fields.size() <= max_columns)
        fields.emplace_back(std::string_view(static_cast<const char*>(text), size));
    };
    const auto end_row = [](int, void* self) {
      static_cast<FieldParser*>(self)->has_ended_ = true;
    };
    csv_set_opts(&parser_, options);
    return csv_parse(&parser_, bytes.data(), bytes.size(), add_field, end_row, this);
  }

  csv_parser parser_{};
  Fields fields_;
  bool has_ended_ = false;
};

/// Returns the separator that the header has most often outside its quotes.
char separator_of(const std::string& header) {
  std::string outside;
  for (bool is_quoted = false; const char x : header) {
    is_quoted ^= x == '"';
    if (!is_quoted) outside += x;
  }
  return std::ranges::max({',', ';', '\t'}, {},
                          [&](char x) { return std::ranges::count(outside, x); });
}

bool is_blank(const std::string& field) { return without_margins(field).empty(); }

/// Spreadsheets write empty cells up to the last one that was ever used.
size_t used_count(const Fields& fields) {
  return std::find_if_not(fields.rbegin(), fields.rend(), is_blank).base() - fields.begin();
}

void name_cells(const Fields& header, Row& row) {
  const auto is_value = [](const std::string& name) {
    return is_blank(name) || NumberReader().read(name, true);
  };
  require<InputError>(!std::ranges::all_of(header, is_value),
                      "it holds numbers, but the first row must name the columns");
  for (size_t i = 0, count = used_count(header); i < count; ++i)
    row.cells.push_back({std::string(without_margins(header[i]))});
}

void fill_cells(Fields fields, Row& row) {
  const size_t columns = row.cells.size();
  require<InputError>(fields.size() >= columns, "it has {} cell(s), but the first row names {}",
                      fields.size(), columns);
  require<InputError>(used_count(fields) <= columns,
                      "it has {} cells, but the first row names {}\n  hint: the names must come "
                      "first, and a cell that holds the separator needs quotes around it.",
                      used_count(fields), columns);
  for (size_t i = 0; i < columns; ++i) row.cells[i].value = std::move(fields[i]);
  const auto repeats_name = [](const Cell& x) { return without_margins(x.value) == x.name; };
  require<InputError>(columns == 1 || !std::ranges::all_of(row.cells, repeats_name),
                      "it repeats the names of the columns");
}

}  // namespace

void read_delimited(Lines& lines, Row& row, const RowVisitor& visit) {
  std::optional<FieldParser> parser;
  for (std::string line; row.line = lines.count() + 1, lines.next(line);) {
    if (is_blank(line)) continue;
    if (!parser) {
      // Excel takes a first line such as "sep=;" for the separator.
      const bool is_declaration = line.size() == 5 && line.starts_with("sep=");
      const char separator = is_declaration ? line.back() : separator_of(line);
      parser.emplace(separator);
      row.allows_decimal_commas = separator == ';';
      if (is_declaration) continue;
    }
    Fields fields = parser->parse_row(std::move(line), lines);
    if (used_count(fields) == 0) continue;
    if (row.cells.empty()) {
      name_cells(fields, row);
    } else {
      fill_cells(std::move(fields), row);
      visit(row);
    }
  }
}

}  // namespace taut
#else
void taut::read_delimited(Lines&, Row& row, const RowVisitor&) {
  row.line = 1;
  fail<UnsupportedError>(
      "this build of Taut cannot read CSV or TSV files\n"
      "  hint: install libcsv, and build with -DTAUT_WITH_CSV=ON.");
}
#endif
