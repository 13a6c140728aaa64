#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "text/value.hpp"

namespace taut::text {

/// A value in a tokenizer's files, with its place there. If it is of the wrong kind, an accessor
/// throws a ModelError that names the place. The fallbacks apply if it is null or missing.
class Setting {
 public:
  Setting(Value value, std::string place);
  Setting(const Setting&);
  ~Setting();

  Setting operator[](std::string_view key) const;
  const Value& value() const { return value_; }
  bool is_null() const { return value_.is_null(); }

  const std::string& text() const;
  std::string text(std::string_view fallback) const;
  /// Returns a string that holds one character.
  const std::string& character() const;
  bool flag(bool fallback) const;
  double number() const;
  /// Returns a whole number from 0 to 2^31 - 1.
  int32_t count() const;
  int32_t count(int32_t fallback) const;
  std::vector<Setting> items() const;
  /// Returns the two items of a list.
  std::vector<Setting> pair() const;

  /// Returns the steps that this stands for: none if it is null, all that lie within it under `key`
  /// if its type is "Sequence", and otherwise itself.
  std::vector<Setting> steps(std::string_view key) const;

  /// Throws an UnsupportedError that names the place and the value.
  [[noreturn]] void refuse() const;
  [[noreturn]] void reject(std::string_view needed) const;

 private:
  Value value_;
  std::string place_;
};

}  // namespace taut::text
