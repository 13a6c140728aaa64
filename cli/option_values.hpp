#pragma once

// How an option's value is typed after its flag. Each `parse` returns false for a malformed text,
// and one for a list or a map adds an entry.

#include <fmt/format.h>

#include <array>

#include "taut/options.hpp"
#include "words.hpp"

namespace taut::cli {

inline bool parse(const std::string& text, std::string& out) { return out = text, true; }
inline bool parse(const std::string& text, bool& out) { return out = text == "true", true; }

template <class T>
bool parse(const std::string& text, T& out) {
  if constexpr (std::is_enum_v<T>) {
    const table::Choices names = table::choices(out);
    const auto found = std::ranges::find(names, with_underscores(text));
    out = static_cast<T>(found - names.begin());
    return found != names.end();
  } else {
    const std::optional<T> number = parse_number<T>(text);
    out = number.value_or(0);
    return number.has_value();
  }
}

inline bool parse(const std::string& text, table::Bytes& out) try {
  return out.value = parse_bytes(text), true;
} catch (const Error&) {
  return false;
}

inline bool parse(const std::string& text, std::vector<std::string>& out) {
  return parse(text, out.emplace_back());
}

inline bool parse(const std::string& text, std::vector<double>& out) {
  const auto add = [&](const std::string& part) { return parse(part, out.emplace_back()); };
  return !text.empty() && std::ranges::all_of(split_at_commas(text), add);
}

inline bool parse(const std::string& text, std::array<double, 2>& out) {
  const auto [first, second] = cut_at_last(text, ',');
  return parse(first, out[0]) && parse(second, out[1]);
}

/// NAME=VALUE
inline bool parse(const std::string& text, std::map<std::string, double>& out) {
  const auto [name, value] = cut_at_last(text, '=');
  return parse(value, out[name]);
}

/// GLOB:NAME=VALUE,...
inline bool parse(const std::string& text, std::vector<ParameterGroup>& out) {
  const auto [glob, settings] = cut_at_last(text, ':');
  out.push_back({glob});
  return !settings.empty() && std::ranges::all_of(split_at_commas(settings), [&](const auto& each) {
    const auto [name, value] = cut_at_last(each, '=');
    return parse(value == "true"    ? "1"
                 : value == "false" ? "0"
                                    : value,
                 out.back().values[with_underscores(name)]);
  });
}

/// GLOB,...=NORM
inline bool parse(const std::string& text, std::vector<ClipGroup>& out) {
  const auto [globs, norm] = cut_at_last(text, '=');
  out.push_back({split_at_commas(globs)});
  return !globs.empty() && parse(norm, out.back().max_norm);
}

/// WEIGHT=[MODE,]FACTOR
inline bool parse(const std::string& text,
                  std::map<std::string, experimental::Serialization>& out) {
  const auto [weight, how] = cut_at_last(text, '=');
  const auto [mode, factor] =
      cut_at_last(how.find(',') == std::string::npos ? "output-channels," + how : how, ',');
  experimental::Serialization& cut = out[weight];
  return parse(mode, cut.mode) && parse(factor, cut.factor) && cut.factor >= 1;
}

/// Reads the name of an alternative, or else the plain value that the first one may be. Naming the
/// alternative that is there already keeps its settings, which may be a checkpoint's.
template <class First, class... Others>
bool parse(const std::string& text, std::variant<First, Others...>& out) {
  const table::Choices names = table::choices(out);
  const size_t index = std::ranges::find(names, text, with_dashes) - names.begin();
  if (index < names.size() && !text.empty()) {
    if (index != out.index()) out = table::alternatives(out)[index];
    return true;
  }
  if constexpr (table::HasTable<First>) {
    return false;
  } else {
    return parse(text, out.template emplace<First>());
  }
}

/// Returns the value as it would be typed, or "" for one that is empty or off.
template <class T>
std::string spell(const T& value) {
  if constexpr (std::is_same_v<T, bool>) {
    return value ? "on" : "";
  } else if constexpr (std::is_enum_v<T>) {
    return with_dashes(table::choices(value).at(static_cast<size_t>(value)));
  } else if constexpr (requires { value.index(); }) {
    const std::string name = with_dashes(table::choices(value).at(value.index()));
    return name.empty() ? spell(std::get<0>(value)) : name;
  } else if constexpr (std::is_same_v<T, std::array<double, 2>>) {
    return fmt::format("{},{}", value[0], value[1]);
  } else if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>) {
    return fmt::to_string(value);
  } else {
    return "";
  }
}

}  // namespace taut::cli
