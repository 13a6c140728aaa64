#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "base/errors.hpp"

namespace taut {

/// A file of settings, such as config.json, that holds one JSON object. Its errors are ModelErrors
/// that name the file and the key.
class JsonFile {
 public:
  JsonFile(std::string_view text, std::string path);
  static JsonFile open(const std::string& path);

  const nlohmann::json& values() const { return values_; }
  /// Whether the key has a value other than null.
  bool has(const std::string& key) const {
    return values_.contains(key) && !values_[key].is_null();
  }
  /// Returns the object under the key, which is empty if there is none.
  JsonFile section(const std::string& key) const;

  template <class T>
  T get(const std::string& key, const std::optional<T>& fallback = std::nullopt) const try {
    require(has(key) || fallback, "\"{}\" lacks \"{}\"", path_, key);
    return has(key) ? values_[key].get<T>() : *fallback;
  } catch (const nlohmann::json::exception&) {
    fail("\"{}\" has a value of the wrong kind for \"{}\"", path_, key);
  }
  /// Returns a whole number from 1 to 2^31.
  int64_t size(const std::string& key, std::optional<int64_t> fallback = std::nullopt) const;
  double positive(const std::string& key, std::optional<double> fallback = std::nullopt) const;

  /// Throws an UnsupportedError that names the key and its value.
  [[noreturn]] void refuse(const std::string& key, std::string_view hint = "") const;

 private:
  nlohmann::json values_;
  std::string path_;
};

}  // namespace taut
