#pragma once

#include <cstddef>
#include <optional>

#include "cpu/threads.hpp"
#include "cpu/walk.hpp"

namespace taut::cpu {

/// Copies a tensor of any element type from one set of strides to another.
class StridedCopy {
 public:
  StridedCopy(const TensorType& type, const Ints& from, const Ints& to, Threads threads);

  void operator()(const std::byte* from, std::byte* to) const;

 private:
  /// The axis that is contiguous in the source, and the one that is in the target.
  struct Transposition {
    Walk::Axis source;
    Walk::Axis target;
  };

  template <class T>
  void copy_runs(const T* from, T* to) const;
  void transpose(const Transposition& axes, const float* from, float* to) const;

  /// The walk follows the target's order, and leaves out the two axes of a transposition.
  Walk walk_;
  std::optional<Transposition> transposition_;
  int64_t element_bytes_;
  Threads threads_;
};

}  // namespace taut::cpu
