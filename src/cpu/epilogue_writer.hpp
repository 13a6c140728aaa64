#pragma once

#include <memory>
#include <optional>

#include "cpu/kernels.hpp"
#include "cpu/simd/tiles.hpp"
#include "cpu/tile_program.hpp"

namespace taut::cpu {

/// The elementwise Map that a Fused op applies to the result of its head.
struct Epilogue {
  TileProgram program;
  size_t head_operands, results;
};

/// Writes a kernel's first result block by block, either directly or through an epilogue.
class EpilogueWriter {
 public:
  /// No block has more than `block_size` elements.
  EpilogueWriter(const Site& site, int64_t block_size)
      : epilogue_(site.epilogue), tile_bytes_(round_up(block_size * size_of(DType::f32), 64)) {}

  /// Returns the scratch for one thread, which is a multiple of a cache line.
  int64_t scratch_bytes() const {
    return epilogue_ ? tile_bytes_ + epilogue_->program.scratch_bytes() : 0;
  }
  /// Returns the address of one of the kernel's other results. `index` is not 0.
  float* other_result(const Addresses& at, size_t index) const {
    return at.out(epilogue_ ? epilogue_->results + index - 1 : index);
  }

  class PerThread {
   public:
    PerThread(const EpilogueWriter& output, const Addresses& at, std::byte* scratch)
        : memory_(output.epilogue_ ? reinterpret_cast<float*>(scratch) : at.out()) {
      if (const Epilogue* epilogue = output.epilogue_.get()) {
        run_.emplace(epilogue->program, at.operands + epilogue->head_operands - 1, at.results,
                     scratch + output.tile_bytes_);
      }
    }

    /// Calls `fill` with the place where it must write the block's elements.
    template <class Fill>
    void write(const Block& block, const Fill& fill) const {
      fill(run_ ? simd::Target{memory_, block.columns}
                : simd::Target{memory_ + block.first, block.pitch});
      if (run_) run_->block(block, memory_);
    }

   private:
    float* memory_;
    std::optional<TileRun> run_;
  };

 private:
  std::shared_ptr<const Epilogue> epilogue_;
  int64_t tile_bytes_;
};

}  // namespace taut::cpu
