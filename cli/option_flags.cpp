#include "option_flags.hpp"

#include <set>
#include <span>

#include "option_values.hpp"

namespace taut::cli {
namespace {

using table::Option;

/// What a flag takes, in the short form of the help and in the words of an error.
struct ValueName {
  std::string brief, words = brief;
};

template <class T>
ValueName name_value(const T& value, const Option& option) {
  const auto own_or = [&](std::string_view usual) {
    return std::string(option.value.empty() ? usual : option.value);
  };
  if constexpr (std::is_same_v<T, bool>) {
    return {};
  } else if constexpr (std::is_enum_v<T> || requires { value.index(); }) {
    table::Choices brief = table::choices(value);
    std::ranges::transform(brief, brief.begin(), with_dashes);
    table::Choices words = brief;
    if (brief[0].empty()) brief[0] = option.value, words[0] = "a number";
    return {fmt::format("{}", fmt::join(brief, "|")),
            fmt::format("{} or {}", fmt::join(words.begin(), words.end() - 1, ", "), words.back())};
  } else if constexpr (std::is_arithmetic_v<T>) {
    const std::string least = option.minimum ? fmt::format(" of at least {}", *option.minimum) : "";
    return std::is_integral_v<T> ? ValueName{"N", "a whole number" + least}
                                 : ValueName{"X", "a number" + least};
  } else if constexpr (std::is_same_v<T, table::Bytes>) {
    return {"SIZE", "a size such as 512MiB or 1.5GB"};
  } else {
    return {own_or(!std::is_same_v<typename T::value_type, double> ? "NAME"
                   : std::is_same_v<T, std::vector<double>>        ? "X,X,..."
                                                                   : "X,X")};
  }
}

/// Goes through a table and the tables within it. It lists each row's flag, and sets the member if
/// that flag is given.
class TableWalk {
 public:
  TableWalk(const GivenFlags& given, auto& options) : given_(given) { walk(options, {}); }

  /// A flag that several alternatives have is here once for each.
  std::vector<OptionFlag> flags;

 private:
  static std::string flag_of(const Option& option) {
    return with_dashes(std::string(option.flag.empty() ? option.name : option.flag));
  }

  template <class T>
  void walk(T& member, const Option& option) {
    if constexpr (table::HasTable<T>) {
      table::for_each_option(member, [&](auto& own, const Option& row) {
        if (!row.section.empty()) section_ = row.section;
        if (row.flag != table::no_flag) this->walk(own, row);
      });
    } else {
      take_flag(member, option);
      if constexpr (requires { member.index(); }) walk_alternatives(member, flag_of(option));
    }
  }

  void walk(table::OptionalInput& input, const Option& option) { walk(input.value, option); }

  /// An option that is absent is switched on by its first flag, such as --lora-rank.
  template <class T>
  void walk(std::optional<T>& member, const Option& option) {
    T value = member.value_or(T());
    const size_t first = flags.size();
    walk(value, option);
    const std::string lead = flags[first].name;
    if (member || given_.contains(lead)) {
      member = value;
      return;
    }
    flags[first].usual = "";
    for (OptionFlag& flag : std::span(flags).subspan(first + 1))
      flag.refusal = "requires --" + lead;
  }

  void walk_alternatives(auto& chosen, const std::string& chooser) {
    const table::Choices names = table::choices(chosen);
    for (auto& other : table::alternatives(chosen)) {
      const bool is_chosen = other.index() == chosen.index();
      const size_t first = flags.size();
      const auto walk_table = [&]<class T>(T& alternative) {
        if constexpr (table::HasTable<T>) this->walk(alternative, {});
      };
      std::visit(walk_table, is_chosen ? chosen : other);
      for (OptionFlag& flag : std::span(flags).subspan(first)) {
        flag.owner = with_dashes(names[other.index()]);
        if (!is_chosen) flag.refusal = "does not apply to --" + chooser + " " + spell(chosen);
      }
    }
  }

  template <class T>
  void take_flag(T& member, const Option& option) {
    constexpr bool is_list = requires { member.clear(); }
    &&!std::is_same_v<T, std::string>;
    const std::string name = flag_of(option);
    const ValueName value = name_value(member, option);
    flags.push_back(
        {name, section_, std::string(option.help), value.brief, is_list, spell(member)});
    if (!given_.contains(name)) return;
    if constexpr (is_list && !requires { typename T::mapped_type; }) member.clear();
    for (const std::string& text : given_.at(name)) {
      bool is_valid = parse(text, member);
      if constexpr (std::is_signed_v<T>) is_valid &= !option.minimum || member >= *option.minimum;
      if (!is_valid)
        throw UsageError(fmt::format(R"(--{}: needs {}, not "{}")", name, value.words, text));
    }
  }

  const GivenFlags& given_;
  std::string section_;
};

/// Returns a text such as " (default: 4)", or a line such as "sgd, adam (default: 0); adamw".
std::string describe_defaults(const std::vector<OptionFlag>& all, const std::string& name) {
  std::vector<std::string> defaults, parts;
  for (const OptionFlag& flag : all) {
    if (flag.name != name) continue;
    const size_t index = std::ranges::find(defaults, flag.usual) - defaults.begin();
    if (index == defaults.size()) defaults.push_back(flag.usual), parts.emplace_back();
    parts[index] += (parts[index].empty() ? "" : ", ") + flag.owner;
  }
  const std::string start = parts[0].empty() ? "" : "\nFor ";
  for (size_t i = 0; i < parts.size(); ++i)
    parts[i] += defaults[i].empty() ? "" : " (default: " + defaults[i] + ")";
  return fmt::format("{}{}", start, fmt::join(parts, "; "));
}

}  // namespace

template <class Options>
std::vector<OptionFlag> list_flags() {
  Options defaults;
  const std::vector<OptionFlag> all = TableWalk({}, defaults).flags;
  std::vector<OptionFlag> flags;
  std::set<std::string> names;
  for (const OptionFlag& flag : all) {
    if (names.insert(flag.name).second)
      flags.emplace_back(flag).help += describe_defaults(all, flag.name);
  }
  return flags;
}

template <class Options>
std::string apply_flags(const GivenFlags& given, Options& options) {
  const std::vector<OptionFlag> all = TableWalk(given, options).flags;
  for (const OptionFlag& flag : all) {
    const auto takes_it = [&](const OptionFlag& x) {
      return x.name == flag.name && x.refusal.empty();
    };
    // Switching off what does not exist anyway is no mistake.
    if (given.contains(flag.name) && (!flag.value.empty() || given.at(flag.name)[0] == "true") &&
        std::ranges::none_of(all, takes_it))
      return "--" + flag.name + " " + flag.refusal;
  }
  return "";
}

template std::vector<OptionFlag> list_flags<TrainerOptions>();
template std::vector<OptionFlag> list_flags<PredictorOptions>();
template std::vector<OptionFlag> list_flags<FitOptions>();
template std::vector<OptionFlag> list_flags<GenerationOptions>();
template std::string apply_flags(const GivenFlags&, GenerationOptions&);
template std::string apply_flags(const GivenFlags&, TrainerOptions&);
template std::string apply_flags(const GivenFlags&, PredictorOptions&);
template std::string apply_flags(const GivenFlags&, FitOptions&);

}  // namespace taut::cli
