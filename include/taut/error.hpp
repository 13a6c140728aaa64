#pragma once

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>

namespace taut {

/// The base of all of Taut's errors. It is thrown itself for system faults, such as a missing file.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The model is damaged or contradicts itself.
class ModelError : public Error {
 public:
  using Error::Error;
};

/// The data or an argument does not suit the model.
class InputError : public Error {
 public:
  using Error::Error;
};

/// The request is valid, but Taut cannot carry it out.
class UnsupportedError : public Error {
 public:
  using Error::Error;
};

/// The job does not fit in its memory budget.
class BudgetError : public Error {
 public:
  BudgetError(const std::string& message, int64_t minimum_bytes)
      : Error(message), minimum_bytes_(minimum_bytes) {}

  /// Returns a budget with which the job fits.
  int64_t minimum_bytes() const { return minimum_bytes_; }

 private:
  int64_t minimum_bytes_;
};

/// Receives the text of a warning. If no handler is set, warnings go to standard error.
using WarningHandler = std::function<void(const std::string&)>;

}  // namespace taut
