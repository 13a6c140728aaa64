#include "text/setting.hpp"

#include "base/errors.hpp"
#include "text/limits.hpp"
#include "text/unicode.hpp"

namespace taut::text {
namespace {

using enum Value::Kind;

std::string shown(const Value& value) {
  if (value.is(undefined)) return "missing";
  if (value.is(none)) return "null";
  if (value.is(boolean)) return value.whole() ? "true" : "false";
  if (value.is_number()) return fmt::format("{}", value.number());
  if (value.is(string) && value.text().size() < 80) return fmt::format("\"{}\"", value.text());
  return value.description();
}

}  // namespace

Setting::Setting(Value value, std::string place)
    : value_(std::move(value)), place_(std::move(place)) {}
Setting::Setting(const Setting&) = default;
Setting::~Setting() = default;

Setting Setting::operator[](std::string_view key) const {
  if (!value_.is(dict)) reject("an object");
  return {value_[key], place_.empty() ? std::string(key) : fmt::format("{}.{}", place_, key)};
}

const std::string& Setting::text() const {
  if (!value_.is(string)) reject("a string");
  return value_.text();
}

std::string Setting::text(std::string_view fallback) const {
  return is_null() ? std::string(fallback) : text();
}

const std::string& Setting::character() const {
  if (character_count(text()) != 1) reject("one character");
  return text();
}

bool Setting::flag(bool fallback) const {
  if (is_null()) return fallback;
  if (!value_.is(boolean)) reject("true or false");
  return value_.whole() != 0;
}

double Setting::number() const {
  if (!value_.is_number()) reject("a number");
  return value_.number();
}

int32_t Setting::count() const {
  if (!value_.is(integer) || value_.whole() < 0 || value_.whole() > INT32_MAX)
    reject("a whole number from 0 to 2^31 - 1");
  return value_.whole();
}

int32_t Setting::count(int32_t fallback) const { return is_null() ? fallback : count(); }

std::vector<Setting> Setting::items() const {
  if (!value_.is(list)) reject("a list");
  std::vector<Setting> all;
  all.reserve(value_.items().size());
  for (const Value& item : value_.items())
    all.emplace_back(item, place_ + "[" + std::to_string(all.size()) + "]");
  return all;
}

std::vector<Setting> Setting::pair() const {
  if (!value_.is(list) || value_.items().size() != 2) reject("a list of two items");
  return items();
}

std::vector<Setting> Setting::steps(std::string_view key) const {
  if (is_null()) return {};
  if ((*this)["type"].text() != "Sequence") return {*this};
  std::vector<Setting> all;
  for (const Setting& item : (*this)[key].items())
    for (const Setting& step : item.steps(key)) all.push_back(step);
  require<UnsupportedError>(all.size() <= max_sequence_steps, "{} has more than {} steps", place_,
                            max_sequence_steps);
  return all;
}

void Setting::refuse() const {
  fail<UnsupportedError>("{} is {}, which Taut does not implement", place_, shown(value_));
}

void Setting::reject(std::string_view needed) const {
  fail("{} must be {}, but is {}", place_, needed, shown(value_));
}

}  // namespace taut::text
