#include "options/json.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/errors.hpp"
#include "taut/generation.hpp"
#include "train/settings.hpp"

namespace taut {
namespace {

using Json = nlohmann::ordered_json;
using table::Option;

template <class T>
concept Map = requires {
  typename T::mapped_type;
};
template <class T>
concept List = std::same_as<T, std::vector<typename T::value_type>>;
template <class T>
concept Optional = std::same_as<T, std::optional<typename T::value_type>>;
template <class T>
concept Marked = std::same_as<T, table::Bytes> || std::same_as<T, table::OptionalInput>;

// The names in a model need not be valid UTF-8.
std::string text_of(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

/// Sets options from JSON, and leaves those alone that it does not name.
struct Reader {
  /// Rows of a looser scope are skipped.
  table::Scope scope;

  template <class T>
  void read(const Json& json, T& out) const {
    if constexpr (table::HasTable<T>) {
      read_fields(json, out);
    } else if constexpr (Optional<T>) {
      read(json, out ? *out : out.emplace());
    } else if constexpr (List<T>) {
      out.clear();
      for (const Json& item : json.get<std::vector<Json>>()) read(item, out.emplace_back());
    } else if constexpr (Map<T>) {
      out.clear();
      for (const auto& [key, item] : as_object(json).items()) read(item, out[key]);
    } else if constexpr (std::is_enum_v<T>) {
      out = static_cast<T>(index_among(table::choices(out), json));
    } else if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
      // The library would round a fraction and wrap what is out of range.
      const bool fits = json.is_number_unsigned()
                            ? std::in_range<T>(json.get<uint64_t>())
                            : json.is_number_integer() && std::in_range<T>(json.get<int64_t>());
      require<InputError>(fits, "{} is not a whole number in its range", text_of(json));
      out = json;
    } else {
      out = json.get<T>();
    }
  }

  /// JSON has no numbers that are not finite, so those are texts.
  void read(const Json& json, double& out) const {
    const bool is_special = json == "inf" || json == "-inf" || json == "nan";
    out = is_special ? std::stod(json.get<std::string>()) : json.get<double>();
  }

  void read(const Json& json, table::Bytes& out) const {
    read(json.is_string() ? Json(parse_bytes(json.get<std::string>())) : json, out.value);
  }

  void read(const Json& json, table::OptionalInput& out) const { read(json, out.value); }

  /// Reads an object whose "type" names an alternative, or else the plain first alternative.
  template <class Plain, class... Typed>
  void read(Json json, std::variant<Plain, Typed...>& out) const {
    // A name alone stands for that alternative with its defaults.
    if (json.is_string() && !std::is_same_v<Plain, std::string>)
      json = {{"type", json}}, out = Plain();
    if (!json.is_object()) return read(json, out.template emplace<Plain>());
    const table::Choices names = table::choices(out);
    const size_t index = json.contains("type") ? index_among(names, json["type"]) : out.index();
    require<InputError>(index > 0, "it needs a \"type\", such as \"{}\"", names[1]);
    if (index != out.index()) out = table::alternatives(out)[index];
    json.erase("type");
    std::visit([&](auto& alternative) { this->read(json, alternative); }, out);
  }

  void read(const Json& json, Optimizer& out) const {
    Json settings = as_object(json);
    const Settings old(out);
    const std::string type =
        settings["type"].is_null() ? old.name : settings["type"].get<std::string>();
    settings.erase("type");
    Hyperparameters values = read_settings(settings);
    if (type == old.name) values.insert(old.values.begin(), old.values.end());
    out = make_optimizer(type, values);
  }

  /// A list of objects can name one glob twice, which a single object cannot.
  void read(const Json& json, std::vector<ParameterGroup>& out) const {
    out.clear();
    for (const Json& part : json.is_array() ? json : Json::array({json})) {
      for (const auto& [glob, values] : as_object(part).items())
        out.push_back({glob, read_settings(values)});
    }
  }

  Hyperparameters read_settings(const Json& json) const {
    Hyperparameters values;
    for (const auto& [name, value] : as_object(json).items()) {
      if (name != "betas") {
        read(value.is_boolean() ? Json(value ? 1 : 0) : value, values[name]);
      } else if (!value.is_null()) {
        require<InputError>(value.size() == 2, "for \"betas\", two numbers are needed");
        read(value.at(0), values["beta1"]), read(value.at(1), values["beta2"]);
      }
    }
    return values;
  }

  void read_fields(const Json& json, auto& out) const {
    Json unread = as_object(json);
    std::vector<std::string> known;
    table::for_each_option(out, [&](auto& member, const Option& option) {
      const std::string& key = known.emplace_back(option.name);
      if (unread.erase(key) > 0 && option.scope <= scope) this->read_field(key, json[key], member);
    });
    if (unread.empty()) return;
    fail<InputError>("there is no option \"{}\"; there are \"{}\"", unread.begin().key(),
                     fmt::join(known, "\", \""));
  }

  /// Null clears an option that may be absent or empty, and otherwise counts as not given.
  template <class T>
  void read_field(const std::string& key, const Json& json, T& out) const try {
    if (!json.is_null()) return read(json, out);
    if constexpr (Optional<T> || List<T> || Map<T>) out = T();
    if constexpr (Marked<T>) out.value = {};
  } catch (const Json::exception& error) {
    fail<InputError>("\"{}\" cannot be {}: {}", key, text_of(json), error.what());
  } catch (Error& error) {
    add_context(error, fmt::format("cannot use the option \"{}\"", key));
    throw;
  }

  // NOLINTBEGIN(bugprone-return-const-ref-from-parameter): callers pass parts of a live document.
  static const Json& as_object(const Json& json) {
    if (!json.is_object()) fail<InputError>("an object is needed, not {}", text_of(json));
    return json;
  }
  // NOLINTEND(bugprone-return-const-ref-from-parameter)

  static size_t index_among(table::Choices names, const Json& name) {
    const auto index = std::ranges::find(names, name.get<std::string>()) - names.begin();
    if (index < std::ssize(names)) return index;
    std::erase(names, "");
    fail<InputError>("{} is none of {}", text_of(name), quoted_list(names));
  }
};

/// Writes options as the JSON that a Reader takes.
struct Writer {
  /// Rows of a looser scope are left out.
  table::Scope scope;

  template <class T>
  Json write(T& value) const {
    Json json = List<T> ? Json::array() : Json::object();
    if constexpr (table::HasTable<T>) {
      table::for_each_option(value, [&](auto& member, const Option& option) {
        if (option.scope <= scope) json[std::string(option.name)] = this->write(member);
      });
    } else if constexpr (Optional<T>) {
      json = value ? write(*value) : Json();
    } else if constexpr (List<T>) {
      for (auto& item : value) json.push_back(write(item));
    } else if constexpr (Map<T>) {
      for (auto& [key, item] : value) json[key] = write(item);
    } else if constexpr (Marked<T>) {
      json = write(value.value);
    } else if constexpr (std::is_enum_v<T>) {
      json = table::choices(value).at(static_cast<size_t>(value));
    } else {
      json = value;
    }
    return json;
  }

  Json write(double& value) const {
    if (std::isfinite(value)) return value;
    return std::isnan(value) ? "nan" : fmt::to_string(value);
  }

  template <class... Alternatives>
  Json write(std::variant<Alternatives...>& value) const {
    Json fields = std::visit([&](auto& alternative) { return this->write(alternative); }, value);
    if (!fields.is_object()) return fields;
    Json typed = {{"type", table::choices(value).at(value.index())}};
    typed.update(fields);
    return typed;
  }

  Json write(std::vector<ParameterGroup>& groups) const {
    Json parts = Json::array({Json::object()});
    for (auto& [glob, values] : groups) {
      if (parts.back().contains(glob)) parts.push_back(Json::object());
      parts.back()[glob] = write(values);
    }
    return parts.size() == 1 ? parts[0] : parts;
  }
};

Json json_of(auto options, table::Scope scope) { return Writer{scope}.write(options); }

template <class Options>
void read_json(const Json& json, Options& options, table::Scope scope) {
  if constexpr (std::is_same_v<Options, TrainerOptions>) {
    // Gradients are clipped in one of the two ways, so either replaces the other.
    if (json.contains("clip_norm") || json.contains("clip_groups"))
      options.clip_norm.reset(), options.clip_groups.clear();
  }
  Reader{scope}.read(json, options);
}

Json parse(std::string_view text) try {
  // Copying and printing JSON recurse.
  return Json::parse(text, [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    require<InputError>(depth <= 8, "the options are nested too deeply");
    return true;
  });
} catch (const Json::exception& error) {
  fail<InputError>("the options are not JSON: {}", error.what());
}

template <class T>
void validate(T& value, const Option& row = {}) {
  if constexpr (table::HasTable<T>) {
    table::for_each_option(value, [](auto& member, const Option& own) { validate(member, own); });
  } else if constexpr (Optional<T>) {
    if (value) validate(*value, row);
  } else if constexpr (Map<T>) {
    for (auto& entry : value) validate(entry.second);
  } else if constexpr (Marked<T>) {
    validate(value.value, row);
  } else if constexpr (requires { value.index(); }) {
    std::visit([](auto& alternative) { validate(alternative); }, value);
  } else if constexpr (std::is_signed_v<T>) {
    require<InputError>(!row.minimum || value >= static_cast<T>(*row.minimum),
                        "{} must be at least {}, but is {}", row.name, row.minimum.value_or(0),
                        value);
  }
}

}  // namespace

template <class Options>
std::string recipe_of(const Options& options) {
  return text_of(json_of(options, table::recipe));
}

template <class Options>
Options from_recipe(std::string_view recipe) try {
  Options options = {.takes_recipe = false};
  if (!recipe.empty()) read_json(parse(recipe), options, table::recipe);
  return options;
} catch (const InputError& error) {
  fail("the checkpoint's recipe is damaged: {}", error.what());
}

template <class Options>
void fill_defaults(Options& options, const Options& saved) {
  const Json given = json_of(options, table::recipe), defaults = json_of(Options(), table::recipe);
  Json taken = json_of(saved, table::recipe);
  for (const auto& [key, value] : given.items()) {
    if (value == defaults[key]) continue;
    taken.erase(key);
    if (key == "clip_norm" || key == "clip_groups")
      taken.erase("clip_norm"), taken.erase("clip_groups");
  }
  read_json(taken, options, table::recipe);
}

template <class Options>
std::map<std::string, std::string> shared_options(const Options& options) {
  const Json json = json_of(options, table::job);
  std::map<std::string, std::string> texts;
  for (const auto& [key, value] : json.items())
    texts[key == "loss" || key == "optimizer" ? "the " + key : key] = text_of(value);
  return texts;
}

template <class Options>
Options validated(Options options) {
  validate(options);
  return options;
}

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type.
#define TAUT_INSTANTIATE(Options)                              \
  void read_options(std::string_view json, Options& options) { \
    read_json(parse(json), options, table::process);           \
  }                                                            \
  std::string options_to_json(const Options& options) {        \
    return text_of(json_of(options, table::process));          \
  }                                                            \
  template Options validated(Options)
#define TAUT_INSTANTIATE_WITH_RECIPE(Options)            \
  TAUT_INSTANTIATE(Options);                             \
  template std::string recipe_of(const Options&);        \
  template Options from_recipe(std::string_view);        \
  template void fill_defaults(Options&, const Options&); \
  template std::map<std::string, std::string> shared_options(const Options&)
// NOLINTEND(bugprone-macro-parentheses)
TAUT_INSTANTIATE(PredictorOptions);
TAUT_INSTANTIATE(GenerationOptions);
TAUT_INSTANTIATE_WITH_RECIPE(TrainerOptions);
TAUT_INSTANTIATE_WITH_RECIPE(FitOptions);

}  // namespace taut
