#include "formats/json_file.hpp"

#include <cmath>

#include "base/file.hpp"
#include "formats/limits.hpp"

namespace taut {

JsonFile::JsonFile(std::string_view text, std::string path) : path_(std::move(path)) {
  require(std::ssize(text) <= max_settings_bytes, "\"{}\" is larger than the limit of {} bytes",
          path_, max_settings_bytes);
  const auto check_depth = [&](int depth, nlohmann::json::parse_event_t, const nlohmann::json&) {
    require(depth <= max_settings_nesting, "\"{}\" is nested more than {} deep", path_,
            max_settings_nesting);
    return true;
  };
  try {
    values_ = nlohmann::json::parse(text, check_depth);
  } catch (const nlohmann::json::exception& error) {
    const std::string_view cause = error.what();
    fail("\"{}\" is not JSON in UTF-8: {}", path_, cause.substr(cause.find(']') + 2, 200));
  }
  require(values_.is_object(), "\"{}\" must hold a JSON object", path_);
}

JsonFile JsonFile::open(const std::string& path) {
  return {File::open(path).head(max_settings_bytes + 1), path};
}

JsonFile JsonFile::section(const std::string& key) const {
  JsonFile inner("{}", path_);
  inner.values_ = get<nlohmann::json::object_t>(key, nlohmann::json::object_t());
  return inner;
}

int64_t JsonFile::size(const std::string& key, std::optional<int64_t> fallback) const {
  const auto value = get<double>(key, fallback);
  require(1 <= value && value <= 0x1p31 && value == std::floor(value),
          "in \"{}\", \"{}\" must be a whole number from 1 to 2^31, but is {}", path_, key, value);
  return static_cast<int64_t>(value);
}

double JsonFile::positive(const std::string& key, std::optional<double> fallback) const {
  const auto value = get<double>(key, fallback);
  require(value > 0, "in \"{}\", \"{}\" must be positive, but is {}", path_, key, value);
  return value;
}

void JsonFile::refuse(const std::string& key, std::string_view hint) const {
  fail<UnsupportedError>("\"{}\" sets \"{}\" to {:.200}, which is not supported{}{}", path_, key,
                         values_.value(key, nlohmann::json()).dump(-1, ' ', true),
                         hint.empty() ? "" : "\n  hint: ", hint);
}

}  // namespace taut
