#pragma once

#include <string>

#include "taut/optimizer.hpp"

namespace taut {

/// An optimizer as its name and the values of its fields.
struct Settings {
  explicit Settings(const Optimizer& optimizer);

  bool has(const std::string& field) const { return values.contains(field); }
  /// Returns 0 for a setting that only other optimizers have. A name that none has is our bug.
  double operator[](const std::string& field) const;
  bool is_set(const std::string& field) const { return (*this)[field] != 0; }

  /// Throws InputError for an unknown setting, or a value that is out of range.
  Settings with(const Hyperparameters& changes) const;

  /// Returns the name, with any setting that gives the stored state another meaning.
  std::string kind_of_state() const;

  bool operator==(const Settings&) const = default;

  /// These are the arguments of make_optimizer.
  std::string name;
  Hyperparameters values;
};

/// Whether the field is a bool, and so chooses a formula.
bool is_switch(const Settings& settings, const std::string& field);

}  // namespace taut
