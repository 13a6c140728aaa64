#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>

#include "taut/error.hpp"

namespace taut {

/// An error in one sample. Code that has cut or shuffled the data renumbers it for the user.
class SampleError : public InputError {
 public:
  SampleError(const std::string& before, int64_t sample, const std::string& after, int64_t batch)
      : InputError(fmt::format("{}sample {}{}", before, sample, after)),
        sample(sample),
        batch(batch),
        before_(before),
        after_(after) {}

  SampleError renumbered(int64_t number) const { return {before_, number, after_, batch}; }

  int64_t sample, batch;
  /// The iteration of the outermost loop through which the error has passed.
  int64_t trip = 0;

 private:
  std::string before_, after_;
};

}  // namespace taut
