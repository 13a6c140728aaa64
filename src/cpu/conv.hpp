#pragma once

#include "cpu/kernels.hpp"
#include "ops/conv.hpp"

// The ways to convolve. Activations are channels-last, and weights row-major as in the file.

namespace taut::cpu {

/// Any of the three primitives, in terms of the forward convolution.
struct Convolution {
  enum class Result : uint8_t { y, x, w };

  Conv op;
  Result result;
  Shape x, w, y;
};

// Each sets the code and the scratch of a kernel.

bool suits_depthwise(const Convolution& conv);
void install_depthwise(const Convolution& conv, const Site& site, Kernel& kernel);

bool suits_winograd(const Convolution& conv);
void install_winograd(const Convolution& conv, const Site& site, Kernel& kernel);

/// Returns false unless oneDNN has fast code that is proven for the geometry. It has no
/// EpilogueWriter.
bool install_direct(Convolution conv, const Site& site, Kernel& kernel);

/// It takes any geometry in f32, and has no EpilogueWriter.
void install_tapwise(const Convolution& conv, const Site& site, Kernel& kernel);

}  // namespace taut::cpu
