#include "cpu/denormals.hpp"

#ifdef __SSE__
#include <xmmintrin.h>
#endif

namespace taut::cpu {

Denormals set_denormals([[maybe_unused]] Denormals mode) {
#ifdef __SSE__
  constexpr auto bits = static_cast<unsigned>(Denormals::flushed);
  const unsigned previous = _mm_getcsr();
  _mm_setcsr((previous & ~bits) | static_cast<unsigned>(mode));
  return static_cast<Denormals>(previous & bits);
#else
  return Denormals::kept;
#endif
}

}  // namespace taut::cpu
