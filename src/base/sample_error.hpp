#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>

#include "taut/error.hpp"

namespace taut {

/// A fault in one sample. Whoever has cut up or shuffled the data gives it the user's number.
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
  /// Of the outermost loop that it has left.
  int64_t trip = 0;

 private:
  std::string before_, after_;
};

}  // namespace taut
