#pragma once

#include "cpu/kernels.hpp"
#include "ops/conv.hpp"

// These are the convolution algorithms. Activations are channels-last, and weights row-major.

namespace taut::cpu {

/// A convolution or one of its two gradients, described by the shapes of the forward pass.
struct Convolution {
  enum class Result : uint8_t { y, x, w };

  Conv op;
  Result result;
  Shape x, w, y;
};

// Each install function sets the code and the scratch of a kernel.

bool suits_depthwise(const Convolution& conv);
void install_depthwise(const Convolution& conv, const Site& site, Kernel& kernel);

bool suits_winograd(const Convolution& conv);
void install_winograd(const Convolution& conv, const Site& site, Kernel& kernel);

/// Uses oneDNN, without an epilogue. Returns false unless it has fast code that is proven for this
/// geometry.
bool install_direct(Convolution conv, const Site& site, Kernel& kernel);

/// Handles any geometry in f32, without an epilogue.
void install_tapwise(const Convolution& conv, const Site& site, Kernel& kernel);

}  // namespace taut::cpu
