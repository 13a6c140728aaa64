#include "data/samples/labels.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/elements.hpp"
#include "base/errors.hpp"
#include "data/inputs.hpp"
#include "data/shuffle.hpp"

namespace taut {
namespace {

/// pandas writes whole numbers as 1.0 in some files and as 1 in others.
std::string_view without_zero_decimals(std::string_view number) {
  const size_t mark = number.find_first_of(".,");
  const bool is_padded =
      mark > 0 && mark != number.npos && number.find_first_not_of('0', mark + 1) == number.npos;
  return is_padded ? number.substr(0, mark) : number;
}

}  // namespace

void Labels::add(const Cell& cell, const Row& row, const std::string& path, NumberReader& numbers) {
  const std::string_view text = without_margins(cell.value);
  require<InputError>(!text.empty(), "\"{}\" is empty", cell.name);
  require<InputError>(cell.kind == Cell::Kind::text && text.size() <= max_label_bytes,
                      "\"{}\" must be one number, or one name of at most {} bytes, but is {}",
                      cell.name, max_label_bytes, excerpt(text));
  const std::optional<double> value = numbers.read(text, row.allows_decimal_commas);
  ++count_;
  if (value) {
    ++number_count_;
    has_fraction_ |= *value != std::floor(*value);
    has_other_number_ |= *value != 0 && *value != 1;
  } else if (first_word_.empty()) {
    first_word_ = fmt::format("{} has the label \"{}\"", describe_line(path, row.line), text);
  }
  const auto stored = static_cast<float>(value.value_or(0));
  row_values_.append({reinterpret_cast<const char*>(&stored), sizeof stored});

  const std::string name(value ? without_zero_decimals(text) : text);
  if (!entries_.contains(name)) {
    has_too_many_ |= entries_.size() == max_classes;
    if (has_too_many_) return;
    entries_.emplace(name, Entry{std::ssize(entries_), value, describe_line(path, row.line)});
  }
  row_entries_.append_integer(entries_.at(name).number);
}

void Labels::require_few() const {
  require<InputError>(!has_too_many_,
                      "the labels name more than {} classes\n  hint: if they are values to "
                      "estimate, choose the loss mse.",
                      max_classes);
}

std::vector<std::string> Labels::names() const {
  require_few();
  std::vector<std::string> names = keys_of(entries_);
  std::ranges::stable_sort(names, {}, [&](const std::string& name) {
    return entries_.at(name).value.value_or(INFINITY);
  });
  return names;
}

std::optional<int64_t> Labels::index_range() const {
  int64_t range = 0;
  for (const auto& [name, entry] : entries_) {
    const double value = entry.value.value_or(-1);
    if (value < 0 || value >= max_classes) return std::nullopt;
    const auto index = static_cast<int64_t>(value);
    if (name != std::to_string(index)) return std::nullopt;
    range = std::max(range, index + 1);
  }
  return range;
}

std::vector<int64_t> Labels::match(const std::vector<std::string>& classes) const {
  require_few();
  std::map<std::string, int64_t> exact, in_any_case;
  for (int64_t i = 0; i < std::ssize(classes); ++i) {
    exact.emplace(classes[i], i);
    const auto [place, is_new] = in_any_case.emplace(lower_case(classes[i]), i);
    if (!is_new) place->second = -1;
  }
  std::vector<int64_t> indices(entries_.size());
  for (const auto& [name, entry] : entries_) {
    const auto loose = in_any_case.find(lower_case(name));
    indices[entry.number] = exact.contains(name)         ? exact.at(name)
                            : loose != in_any_case.end() ? loose->second
                                                         : -1;
  }
  return indices;
}

bool Labels::are_among(const std::vector<std::string>& classes) const {
  return std::ranges::count(match(classes), -1) == 0;
}

Tensor Labels::indices(const std::vector<std::string>& classes, DType dtype,
                       std::string_view hint) const {
  const std::vector<int64_t> table = match(classes);
  const int64_t first_unknown = std::ranges::find(table, -1) - table.begin();
  for (const auto& [name, entry] : entries_) {
    if (entry.number != first_unknown) continue;
    fail<InputError>("{} has the label \"{}\", but the model's classes are {}\n  hint: {}",
                     entry.first_line, name, classes.empty() ? "unnamed" : quoted_list(classes),
                     hint);
  }
  Scratch result;
  for_each_integer(row_entries_, [&](int64_t /*row*/, int64_t entry) {
    result.append(scalar_tensor(dtype, static_cast<double>(table[entry])));
  });
  return std::move(result).to_tensor(dtype, {count_});
}

Tensor Labels::values() && {
  require<InputError>(first_word_.empty(), "{}, but a value to estimate must be a number",
                      first_word_);
  return std::move(row_values_).to_tensor(DType::f32, {count_});
}

}  // namespace taut
