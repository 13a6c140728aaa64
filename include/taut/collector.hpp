#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "taut/tensor.hpp"

namespace taut {

/// What is kept of one result over several steps.
struct Keep {
  enum class Kind : uint8_t {
    /// Every step's value is kept, along a new first axis.
    all,
    final,
    /// The values of steps n, 2n and so on are kept, along a new first axis.
    every,
    /// The values are added up, as f64 or i64.
    sum,
  };

  Kind kind = Kind::all;
  int64_t n = 1;
};

/// Gathers the results of several steps.
class Collector {
 public:
  /// A result that `keep` does not name is kept for all steps.
  explicit Collector(std::map<std::string, Keep> keep = {});

  /// Throws InputError if a result changes its shape, unless only the final one is kept.
  void add(const Tensors& step);
  Tensors results() const;

 private:
  struct Kept {
    Tensor latest;
    /// The values that are kept, or their sum.
    std::vector<Tensor> tensors;
  };

  Keep rule_for(const std::string& name) const;

  std::map<std::string, Keep> keep_;
  std::map<std::string, Kept> kept_;
  int64_t steps_ = 0;
};

}  // namespace taut
