#pragma once

#include <string>
#include <string_view>

#include "taut/optimizer.hpp"

namespace taut {

/// An optimizer as its name and the values of its fields.
struct Settings {
  explicit Settings(const Optimizer& optimizer);

  bool has(const std::string& field) const { return values.contains(field); }
  /// 0 for a field that this optimizer lacks.
  double operator[](const std::string& field) const { return has(field) ? values.at(field) : 0; }
  bool is_set(const std::string& field) const { return (*this)[field] != 0; }

  /// Throws InputError for a field that there is not, or a value that is out of range.
  Settings with(const Hyperparameters& changes) const;

  /// The name, and what else gives its state another meaning.
  std::string kind_of_state() const;

  /// As for make_optimizer.
  std::string_view name;
  Hyperparameters values;
};

/// Whether the field is a bool, and so chooses a formula.
bool is_switch(const Settings& settings, const std::string& field);

}  // namespace taut
