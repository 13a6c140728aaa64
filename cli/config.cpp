#include "config.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

#include "flags.hpp"
#include "taut/options.hpp"
#include "words.hpp"

namespace taut::cli {
namespace {

using Json = nlohmann::ordered_json;
using Words = std::vector<std::string>;

constexpr int max_depth = 8;

/// Returns the name of a flag without its value, or of the flag that it negates.
std::string subject_of(const std::string& word) {
  if (word.starts_with("-o")) return "output";
  if (!word.starts_with("--")) return "";
  const size_t start = word.starts_with("--no-") ? 5 : 2;
  return word.substr(start, word.find('=') - start);
}

std::string spell(const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  // This prints 1e2 as 100, so that it serves as a count.
  if (value.is_number_float()) return fmt::format("{}", value.get<double>());
  if (value.is_primitive()) return value.dump();
  Words parts;
  for (const auto& [key, item] : value.items())
    parts.push_back(value.is_array() ? spell(item) : key + "=" + spell(item));
  return fmt::format("{}", fmt::join(parts, ","));
}

/// Returns one value for each time that the flag would be typed.
Words values_of(const Json& value) {
  const auto is_number = [](const Json& item) { return item.is_number(); };
  if (value.is_primitive() ||
      (value.is_array() && !value.empty() && std::all_of(value.begin(), value.end(), is_number)))
    return {spell(value)};
  Words values;
  for (const auto& [key, item] : value.items()) {
    values.push_back(value.is_array() ? spell(item)
                                      : key + (item.is_object() ? ":" : "=") + spell(item));
  }
  return values;
}

Json read_config(const std::string& path) try {
  std::ifstream file(path);
  if (!file) throw Error(fmt::format(R"(cannot open "{}": {})", path, std::strerror(errno)));
  // Values are spelled out by recursion.
  const auto limit_depth = [&](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
    if (depth <= max_depth) return true;
    throw UsageError(fmt::format(R"("{}" is nested more than {} deep)", path, max_depth));
  };
  Json config = Json::parse(file, limit_depth, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  if (config.is_object()) return config;
  throw UsageError(fmt::format(R"("{}" must hold one JSON object, such as {{"lr": 1e-4}})", path));
} catch (const Json::exception& error) {
  throw UsageError(fmt::format(R"("{}" is not JSON in UTF-8: {})", path, error.what()));
} catch (const std::ios_base::failure& error) {
  throw Error(fmt::format(R"(cannot read "{}": {})", path, error.code().message()));
}

template <class Options>
bool is_option(const std::string& key) {
  static const Json all = Json::parse(options_to_json(Options()));
  return all.contains(key);
}

}  // namespace

Config take_config(Words& words, const std::function<bool(const std::string&)>& is_flag) {
  const auto is_config = [](const std::string& word) {
    return word == "--config" || word.starts_with("--config=");
  };
  const auto flag = std::ranges::find_if(words, is_config);
  if (flag == words.end()) return {};
  const bool is_joined = *flag != "--config";
  if (std::ranges::count_if(words, is_config) > 1 || (!is_joined && flag + 1 == words.end())) {
    throw UsageError("--config takes one file");
  }
  const std::string path = is_joined ? flag->substr(flag->find('=') + 1) : flag[1];
  words.erase(flag, flag + (is_joined ? 1 : 2));

  std::set<std::string> typed;
  for (const std::string& word : words) typed.insert(subject_of(word));
  const Json config = read_config(path);
  const std::string command = words.empty() ? "" : words.front();
  Json options, fit_options;
  bool is_for_training = false;
  for (const auto& [key, value] : config.items()) {
    const std::string name = "--" + with_dashes(key);
    if (value.is_null()) continue;
    // A key that names both a flag and an option is the flag, unless its value is an object.
    if (!is_flag(name) || value.is_object()) {
      const bool is_of_job = command == "run"
                                 ? is_option<PredictorOptions>(key)
                                 : is_flag("--memory") && is_option<TrainerOptions>(key);
      if (is_of_job || (command == "train" && is_option<FitOptions>(key))) {
        Json& own = (is_of_job ? options : fit_options)[key] = value;
        // A typed --optimizer replaces only the type, as it does beside the flags of its settings.
        if (value.is_object() && typed.contains(subject_of(name))) own.erase("type");
        is_for_training |= !is_option<PredictorOptions>(key);
        continue;
      }
    }
    if (name == "--config")
      throw UsageError(fmt::format(R"("{}" cannot name another config)", path));
    if (typed.contains(subject_of(name))) continue;
    for (const std::string& each : values_of(value)) {
      // After "--name=", the parser would take the next flag for the value.
      words.push_back(each.empty() ? name : name + "=" + each);
      if (each.empty()) words.emplace_back();
    }
  }
  const auto text_of = [](const Json& json) { return json.is_null() ? "" : json.dump(); };
  return {path, text_of(options), text_of(fit_options), is_for_training};
}

}  // namespace taut::cli
