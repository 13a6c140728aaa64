#pragma once

#include <oneapi/dnnl/dnnl.hpp>

#include <cstddef>
#include <initializer_list>
#include <string>
#include <vector>

#include "backend/backend.hpp"
#include "cpu/threads.hpp"

// This header hides the differences between oneDNN 2 and 3 from matmul and convolution.

namespace taut::cpu::onednn {

using Descriptor = dnnl::memory::desc;

bool has_isa(dnnl::cpu_isa isa);

const dnnl::engine& engine();
/// Returns attributes that ask for deterministic results, and for a scratchpad that the caller
/// supplies, so that the planner can place it.
dnnl::primitive_attr attributes();

/// `dtype` is f32 or bf16.
Descriptor strided(DType dtype, const Shape& shape, const Ints& strides);
/// Describes a tensor whose layout the primitive may choose.
Descriptor any_layout(DType dtype, const Shape& shape);

/// Returns a name that is equal for two descriptors exactly when they are equal.
std::string layout_name(const Descriptor& descriptor);

/// Makes a primitive descriptor. `hint` is the forward one, for a backward primitive.
template <class Primitive, class... Hint, class... Arguments>
typename Primitive::primitive_desc describe(const std::tuple<Arguments...>& arguments,
                                            const Hint&... hint) {
  const auto make = [&](const auto&... each) {
#if DNNL_VERSION_MAJOR >= 3
    return typename Primitive::primitive_desc(engine(), each..., hint..., attributes());
#else
    return typename Primitive::primitive_desc(typename Primitive::desc(each...), attributes(),
                                              engine(), hint...);
#endif
  };
  return std::apply(make, arguments);
}

/// A primitive with its memory objects made in advance, so that a call only sets addresses. Its
/// code is generated at the first call, since a search for savings makes many programs that never
/// run.
class Call {
 public:
  /// `arguments` are DNNL_ARG_ numbers.
  Call(const dnnl::primitive_desc_base& descriptor, std::initializer_list<int> arguments);

  int64_t scratch_bytes() const { return scratch_bytes_; }
  /// Adds a bound on the code that so many calls generate, and on the pages of oneDNN that they
  /// touch.
  static void count(int64_t calls, HostBytes& bytes);
  /// Runs the primitive, with one address for each of the arguments.
  void operator()(std::initializer_list<const void*> addresses, std::byte* scratch) const;

 private:
  dnnl::primitive_desc_base descriptor_;
  /// Copies of a call share the primitive.
  std::shared_ptr<dnnl::primitive> primitive_ = std::make_shared<dnnl::primitive>();
  dnnl::stream stream_;
  std::vector<dnnl::memory> memories_;
  std::vector<dnnl_exec_arg_t> arguments_;
  int64_t scratch_bytes_;
  /// The number of threads that OpenMP offered when the primitive was described.
  Threads threads_ = Threads::of_scope();
};

/// Copies its first argument to its second, in another layout.
Call reorder(const Descriptor& from, const Descriptor& to);

}  // namespace taut::cpu::onednn
