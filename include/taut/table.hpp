#pragma once

// Each struct of options is followed by its table: a function `list_fields` that names and explains
// every member. The command's flags and help, the JSON of C, Python and config files, a
// checkpoint's recipe and the ranks' comparison are all made from it. The tables are the reference
// for the options, but programs should not call them, since their form may change.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace taut::table {

/// Says who must have the same value of an option. Each scope is looser than the one before.
enum Scope : uint8_t {
  /// The option shapes the updates, so a checkpoint stores it and all ranks must agree on it.
  recipe,
  /// All ranks must agree on the option.
  job,
  /// Each process has its own value, as for a path or a budget.
  process,
};

inline constexpr std::string_view no_flag = "-";

/// One row of a table.
struct Option {
  /// The heading in the command's help, for this row and those that follow it.
  std::string_view section = {};
  /// The flag, where it is not the name with dashes for underscores.
  std::string_view flag = {};
  /// What the help shows after the flag, such as "FILE".
  std::string_view value = {};
  std::optional<int64_t> minimum = {};
  Scope scope = recipe;
  std::string_view name = {}, help = {};
};

/// Marks a number of bytes, which may also be given as a size such as "512MiB".
struct Bytes {
  std::optional<int64_t>& value;
};

/// Marks the name of an input that may be left out, for which JSON's null stands for "".
struct OptionalInput {
  std::string& value;
};

/// `choices` returns the names of an enumeration's values, or of a variant's alternatives, in their
/// order. An alternative that is a plain text or number has the name "".
using Choices = std::vector<std::string>;

template <class... Alternatives>
std::vector<std::variant<Alternatives...>> alternatives(const std::variant<Alternatives...>&) {
  return {Alternatives{}...};
}

/// This is the `field` that a table calls for each row.
template <class Visit>
struct Field {
  void operator()(auto&& member, std::string_view name, std::string_view help,
                  Option option = {}) const {
    option.name = name;
    option.help = help;
    visit(member, option);
  }
  const Visit& visit;
};

template <class T>
concept HasTable = requires(T& x) {
  list_fields(x, Option());
};

/// Calls visit(member, option) for each row of the struct's table.
template <class Visit>
void for_each_option(auto& options, const Visit& visit) {
  list_fields(options, Field<Visit>{visit});
}

}  // namespace taut::table
