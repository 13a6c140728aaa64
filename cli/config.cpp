#include "config.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

#include "flags.hpp"
#include "taut/error.hpp"

namespace taut::cli {
namespace {

using Json = nlohmann::ordered_json;
using Words = std::vector<std::string>;

constexpr int max_depth = 8;

/// The name of a flag without its value, or of the flag that it negates.
std::string subject_of(const std::string& word) {
  if (word.starts_with("-o")) return "output";
  if (!word.starts_with("--")) return "";
  const size_t start = word.starts_with("--no-") ? 5 : 2;
  return word.substr(start, word.find('=') - start);
}

std::string spell(const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  // So that 1e2 serves as a count.
  if (value.is_number_float()) return fmt::format("{}", value.get<double>());
  if (value.is_primitive()) return value.dump();
  Words parts;
  for (const auto& [key, item] : value.items())
    parts.push_back(value.is_array() ? spell(item) : key + "=" + spell(item));
  return fmt::format("{}", fmt::join(parts, ","));
}

/// One for each time that the flag would be typed.
Words values_of(const Json& value) {
  if (value.is_null()) return {};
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

}  // namespace

Arguments with_config(Words words) {
  const auto is_config = [](const std::string& word) {
    return word == "--config" || word.starts_with("--config=");
  };
  const auto flag = std::ranges::find_if(words, is_config);
  if (flag == words.end()) return {words};
  const bool is_joined = *flag != "--config";
  if (std::ranges::count_if(words, is_config) > 1 || (!is_joined && flag + 1 == words.end())) {
    throw UsageError("--config takes one file");
  }
  const std::string path = is_joined ? flag->substr(flag->find('=') + 1) : flag[1];
  words.erase(flag, flag + (is_joined ? 1 : 2));

  std::set<std::string> typed;
  for (const std::string& word : words) typed.insert(subject_of(word));
  const Json config = read_config(path);
  for (const auto& [key, value] : config.items()) {
    std::string name = "--" + key;
    std::ranges::replace(name, '_', '-');
    if (name == "--config")
      throw UsageError(fmt::format(R"("{}" cannot name another config)", path));
    if (typed.contains(subject_of(name))) continue;
    for (const std::string& each : values_of(value)) {
      // After "--name=", the parser would take the next flag for the value.
      words.push_back(each.empty() ? name : name + "=" + each);
      if (each.empty()) words.emplace_back();
    }
  }
  return {words, path};
}

}  // namespace taut::cli
