#include "options/json.hpp"

#include <algorithm>
#include <cfloat>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/errors.hpp"
#include "options/fields.hpp"
#include "train/settings.hpp"

namespace taut {
namespace options {
namespace {

using Json = nlohmann::ordered_json;

/// Makes the variant hold its alternative of this index, unless it does.
template <size_t candidate = 0, class Variant>
void select(Variant& variant, size_t index) {
  if constexpr (candidate < std::variant_size_v<Variant>) {
    if (candidate != index) return select<candidate + 1>(variant, index);
    if (variant.index() != index) variant.template emplace<candidate>();
  }
}

size_t index_among(const Names& names, const Json& name) {
  const auto found = std::ranges::find(names, name.get<std::string>());
  require<InputError>(found != names.end(), "{} is none of {}", name.dump(), quoted_list(names));
  return found - names.begin();
}

/// Reads the fields of a JSON object, and takes each key out of it.
class Reader {
 public:
  explicit Reader(Json json) : json_(std::move(json)) {
    require<InputError>(json_.is_object(), "an object is needed, not {}", json_.dump());
  }

  /// Null clears an option that may be absent, and otherwise counts as not given.
  template <class T>
  Reader& operator()(const std::string& key, T&& out) {
    known_.push_back(key);
    if (!json_.contains(key)) return *this;
    try {
      if (!json_[key].is_null() || std::is_same_v<T, OptionalInput>) {
        read(json_[key], out);
      } else if constexpr (requires { out.reset(); }) {
        out.reset();
      }
    } catch (const Json::exception& error) {
      fail<InputError>("\"{}\" cannot be {}: {}", key, json_[key].dump(), error.what());
    } catch (Error& error) {
      add_context(error, fmt::format("cannot use the option \"{}\"", key));
      throw;
    }
    json_.erase(key);
    return *this;
  }

  /// Reads the remaining keys, which must all be fields of `out`.
  template <class T>
  void read_all(T& out) {
    list_fields(*this, out);
    if (json_.empty()) return;
    fail<InputError>("there is no option \"{}\"; there are {}", json_.begin().key(),
                     quoted_list(known_));
  }

 private:
  template <class T>
  static void read(const Json& json, T& out) {
    if constexpr (std::is_enum_v<T>) {
      out = static_cast<T>(index_among(names_of(out), json));
    } else if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
      // The library would round a fraction and wrap what is out of range.
      const bool fits = json.is_number_unsigned()
                            ? std::in_range<T>(json.get<uint64_t>())
                            : json.is_number_integer() && std::in_range<T>(json.get<int64_t>());
      require<InputError>(fits, "{} is not a whole number in its range", json.dump());
      out = json;
    } else if constexpr (requires(Reader & reader) { list_fields(reader, out); }) {
      Reader(json).read_all(out);
    } else {
      out = json.get<T>();
    }
  }

  template <class T>
  static void read(const Json& json, std::optional<T>& out) {
    read(json, out ? *out : out.emplace());
  }

  static void read(const Json& json, Bytes& out) {
    if (json.is_string()) {
      out.value = parse_bytes(json.get<std::string>());
    } else {
      read(json, out.value);
    }
  }

  static void read(const Json& json, OptionalInput& out) {
    out.name = json.is_null() ? "" : json.get<std::string>();
  }

  /// Reads an object whose "type" names an alternative, or else the first alternative.
  template <class Plain, class... Typed>
  static void read_variant(const Json& json, std::variant<Plain, Typed...>& out) {
    if (!json.is_object()) {
      out = json.get<Plain>();
      return;
    }
    const Names names = names_of(out);
    require<InputError>(json.contains("type"), "it needs a \"type\", such as \"{}\"", names[0]);
    Json type;
    Reader reader(json);
    reader("type", type);
    select(out, 1 + index_among(names, type));
    std::visit(
        [&]<class T>(T& alternative) {
          if constexpr (!std::is_same_v<T, Plain>) reader.read_all(alternative);
        },
        out);
  }

  static void read(const Json& json, Loss& out) { read_variant(json, out); }

  static void read(const Json& json, LossScale& out) {
    read_variant(json.is_string() ? Json{{"type", json}} : json, out);
  }

  Hyperparameters remaining_numbers() {
    std::optional<std::vector<double>> betas;
    (*this)("betas", betas);
    require<InputError>(!betas || betas->size() == 2, "for \"betas\", two numbers are needed");
    Hyperparameters values;
    if (betas) values = {{"beta1", betas->front()}, {"beta2", betas->back()}};
    for (const auto& [name, value] : json_.items())
      values[name] = value.is_boolean() ? value.get<bool>() : value.get<double>();
    return values;
  }

  static void read(const Json& json, Optimizer& out) {
    const Settings old(out);
    std::string type(old.name);
    Hyperparameters values = Reader(json)("type", type).remaining_numbers();
    if (type == old.name) values.insert(old.values.begin(), old.values.end());
    out = make_optimizer(type, values);
  }

  /// A list of objects can name one glob twice, which a single object cannot.
  static void read(const Json& json, std::vector<ParameterGroup>& out) {
    out.clear();
    for (const Json& part : json.is_array() ? json : Json::array({json})) {
      const Reader groups(part);
      for (const auto& [glob, values] : groups.json_.items())
        out.push_back({glob, Reader(values).remaining_numbers()});
    }
  }

  static void read(const Json& json, std::vector<ClipGroup>& out) {
    out.clear();
    for (const Json& group : json.get<std::vector<Json>>()) read(group, out.emplace_back());
  }

  Json json_;
  Names known_;
};

/// Makes a JSON object of fields.
class Writer {
 public:
  template <class T>
  Writer& operator()(const std::string& key, T&& value) {
    json[key] = write(value);
    return *this;
  }

  Json json = Json::object();

 private:
  template <class T>
  static Json write(T& value) {
    if constexpr (std::is_enum_v<T>) {
      return names_of(value).at(static_cast<size_t>(value));
    } else if constexpr (requires(Writer & writer) { list_fields(writer, value); }) {
      Writer writer;
      list_fields(writer, value);
      return writer.json;
    } else {
      return value;
    }
  }

  /// JSON has no infinity, and the null that the library writes for it would mean "not given".
  static Json write(double& value) { return std::clamp(value, -DBL_MAX, DBL_MAX); }

  template <class T>
  static Json write(std::optional<T>& value) {
    return value ? write(*value) : Json();
  }

  static Json write(Bytes& bytes) { return write(bytes.value); }
  static Json write(OptionalInput& input) { return input.name; }

  template <class... Alternatives>
  static Json write(std::variant<Alternatives...>& value) {
    Json fields = std::visit([](auto& alternative) { return write(alternative); }, value);
    if (value.index() == 0) return fields;
    Json typed = {{"type", names_of(value)[value.index() - 1]}};
    typed.update(fields);
    return typed;
  }

  static Json write(Optimizer& optimizer) {
    const Settings settings(optimizer);
    Json fields = {{"type", settings.name}};
    for (const auto& [name, value] : settings.values)
      fields[name] = is_switch(settings, name) ? Json(value != 0) : Json(value);
    return fields;
  }

  static Json write(std::vector<ParameterGroup>& groups) {
    Json parts = Json::array({Json::object()});
    for (const auto& [glob, values] : groups) {
      if (parts.back().contains(glob)) parts.push_back(Json::object());
      parts.back()[glob] = values;
    }
    return parts.size() == 1 ? parts[0] : parts;
  }

  static Json write(std::vector<ClipGroup>& groups) {
    Json list = Json::array();
    for (ClipGroup& group : groups) list.push_back(write(group));
    return list;
  }

  static Json write(std::map<std::string, double>& numbers) {
    Json fields = Json::object();
    for (auto& [name, value] : numbers) fields[name] = write(value);
    return fields;
  }
};

template <class Options>
void read_text(std::string_view text, Options& options) try {
  const Json json = Json::parse(text);
  Reader reader(json);
  if constexpr (std::is_same_v<Options, TrainerOptions>) {
    // Gradients are clipped in one of the two ways, so either replaces the other.
    if (json.contains("clip_norm") || json.contains("clip_groups"))
      options.clip_norm.reset(), options.clip_groups.clear();
  }
  reader.read_all(options);
} catch (const Json::exception& error) {
  fail<InputError>("the options are not JSON: {}", error.what());
}

template <class Options>
Json recipe(Options options) {
  Writer writer;
  list_recipe(writer, options);
  return writer.json;
}

// The names in a model need not be valid UTF-8.
std::string text_of(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

template <class Options>
void fill(Options& options, const Options& saved) {
  const Json given = recipe(options), defaults = recipe(Options());
  Json taken = recipe(saved);
  for (const auto& [key, value] : given.items()) {
    if (value != defaults[key]) taken.erase(key);
  }
  Reader(taken).read_all(options);
}

}  // namespace
}  // namespace options

void read_options(std::string_view json, TrainerOptions& options) {
  options::read_text(json, options);
}

void read_options(std::string_view json, PredictorOptions& options) {
  options::read_text(json, options);
}

void read_options(std::string_view json, FitOptions& options) { options::read_text(json, options); }

std::string recipe_of(const TrainerOptions& options) {
  return options::text_of(options::recipe(options));
}

std::string recipe_of(const FitOptions& options) {
  return options::text_of(options::recipe(options));
}

void fill_defaults(TrainerOptions& options, const TrainerOptions& saved) {
  // Gradients are clipped in one of the two ways, so either replaces the other.
  const bool clips = options.clip_norm || !options.clip_groups.empty();
  const auto clipping = std::pair(options.clip_norm, options.clip_groups);
  options::fill(options, saved);
  if (clips) std::tie(options.clip_norm, options.clip_groups) = clipping;
}

void fill_defaults(FitOptions& options, const FitOptions& saved) { options::fill(options, saved); }

std::string to_json(const Loss& loss) {
  return options::text_of(options::recipe(TrainerOptions{.loss = loss})["loss"]);
}

}  // namespace taut
