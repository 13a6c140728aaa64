#pragma once

// The three ways in which generated kernels spread their work over threads. Each takes lists of
// strides for its shape, and gives the code an element's offset for each. The first list decides
// the order, so that neighbouring threads touch neighbouring memory.

#include "cuda/kernel_builder.hpp"

namespace taut::cuda {

/// Writes body(the element of each `loaded` array, offsets) for every element. A thread reads the
/// loaded arrays before it writes, so a result may overwrite them.
void for_each_element(Code& code, const Shape& shape, const Arrays& loaded,
                      const std::vector<Ints>& strides,
                      const std::function<void(const Texts&, const Texts&)>& body);

/// A team of threads for each line, which is all the elements that differ only along `axes`.
class Lines {
 public:
  /// With `may_split`, several teams share each line if there are too few lines to fill the GPU.
  Lines(Code& code, const Shape& shape, const Ints& axes, const std::vector<Ints>& strides,
        bool may_split = false);

  /// Returns the offsets of the line's first element.
  const Texts& line() const { return line_; }
  int64_t parts() const { return parts_; }
  const Text& part() const { return part_; }

  /// Returns an accumulator of this type that has taken in term(offsets) for every element. A term
  /// is what stands between the braces of such an accumulator.
  Text total(const Text& accumulator, const std::function<Text(const Texts&)>& term);
  void for_each(const std::function<void(const Texts&)>& body);
  /// Writes code that one thread of the team runs.
  void once(const std::function<void()>& body);

 private:
  Code& code_;
  Shape members_;
  std::vector<Ints> member_strides_;
  int64_t team_ = 1, spacing_ = 1, parts_ = 1;
  Texts line_;
  Text lane_, part_, exists_;
};

struct Reducer {
  std::string_view name;
  Text accumulator;
  /// As for Lines::total.
  std::function<Text(Code&, const Texts&)> term;
  /// Stores the results, given the total and the offsets of the line's first element.
  std::function<void(Code&, const Text&, const Texts&)> finish;
  /// This bounds the size of the accumulator.
  int64_t bytes = 16;
};

/// Adds one launch that reduces each line, or two if the lines are few and long.
void reduce(KernelBuilder& builder, const Shape& shape, const Ints& axes, std::vector<Ints> strides,
            const Reducer& reducer);

/// Returns the type in which elements of this type are added or multiplied up.
DType sum_type(DType dtype);

}  // namespace taut::cuda
