#pragma once

#include <cstdint>

namespace taut::cpu {

/// What a thread does with denormal numbers. On x86 they are a hundred times slower, and a decaying
/// optimizer moment would become one. The values are the bits for operands and results in MXCSR.
enum class Denormals : uint16_t { kept = 0, flushed = 1 << 6 | 1 << 15 };

/// Sets the mode of this thread, and of threads that it starts later. Returns the previous mode.
Denormals set_denormals(Denormals mode);

class DenormalsScope {
 public:
  explicit DenormalsScope(Denormals mode) : previous_(set_denormals(mode)) {}
  DenormalsScope(const DenormalsScope&) = delete;
  DenormalsScope& operator=(const DenormalsScope&) = delete;
  ~DenormalsScope() { set_denormals(previous_); }

 private:
  Denormals previous_;
};

struct FlushDenormalsScope : DenormalsScope {
  FlushDenormalsScope() : DenormalsScope(Denormals::flushed) {}
};

}  // namespace taut::cpu
