#pragma once

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>

namespace taut {

/// Every failure. Thrown as it is for faults of the system, such as a file that cannot be opened.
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

/// The job does not fit in the memory that was named.
class BudgetError : public Error {
 public:
  BudgetError(const std::string& message, int64_t minimum_bytes)
      : Error(message), minimum_bytes_(minimum_bytes) {}

  /// A budget that works.
  int64_t minimum_bytes() const { return minimum_bytes_; }

 private:
  int64_t minimum_bytes_;
};

/// Takes a message about something that is no failure. Without one, it goes to standard error.
using WarningHandler = std::function<void(const std::string&)>;

}  // namespace taut
