#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "cpu/simd/simd.hpp"
#include "cpu/walk.hpp"
#include "ir/graph.hpp"

namespace taut::cpu {

/// The body of a Map as a short list of vector loops, which run one after another over a tile that
/// fits in the first-level cache. Memory is read and written once, however long the list is.
///
/// Each value of the body has a slot, which points into an operand or a result where it can, and
/// otherwise at a register: a tile of scratch. Any result may overwrite any operand that lies as
/// it does.
class TileProgram {
 public:
  /// The number of elements in a tile.
  static constexpr int64_t tile = 512;

  /// With any but `none`, each result is a double to which its elements or their squares are added.
  enum class Sum : uint8_t { none, elements, squares };

  /// The operands and results that stay in registers, which the caller fills and reads.
  struct Staged {
    Ints operands, results;
  };

  /// `operands` walks each operand in the order in which the dense results lie.
  TileProgram(const Graph& body, const std::vector<Walk>& operands, Sum sum = Sum::none,
              const Staged& staged = {});

  /// Whether all values are f32 or bool, but for results that are rounded to 16 bits.
  static bool can_run(const Graph& body);

  /// Returns the scratch for one thread, which is a multiple of a cache line.
  int64_t scratch_bytes() const;
  int64_t instruction_count() const { return std::ssize(instructions_); }

 private:
  friend class TileRun;

  struct Transfer {
    /// The index among the operands or among the results.
    size_t index;
    int slot;
    DType dtype;
    /// Whether the slot may point straight into the tensor.
    bool is_direct;
    bool is_staged = false;
  };
  struct Load : Transfer {
    Walk walk;
  };
  struct SlotInfo {
    int home_register = -1;
    /// Whether the value is the same for every element, and so is set only once.
    bool is_uniform = false;
  };

  int new_slot(bool is_uniform = false);
  int constant_slot(float value);
  int emit(Function function, const std::vector<int>& operands);
  void translate(const Graph& body, const std::vector<Walk>& operands);
  void choose_direct_stores();
  void assign_registers();

  std::vector<SlotInfo> slots_;
  std::vector<std::pair<int, float>> constants_;
  std::vector<Load> loads_;
  std::vector<simd::Instruction> instructions_;
  std::vector<Transfer> stores_;
  int registers_ = 0;
  Sum sum_;
};

/// Some elements of a dense tensor: `rows` runs of `columns`, which start `pitch` apart.
struct Block {
  int64_t first, rows, columns, pitch;
};

/// One thread's run of a TileProgram.
class TileRun {
 public:
  TileRun(const TileProgram& program, std::byte* const* operands, std::byte* const* results,
          std::byte* scratch);

  /// Computes the elements from `begin` to `end`. If given, `head` holds them for operand 0.
  void range(int64_t begin, int64_t end, const float* head = nullptr) const;
  /// The rows of `head` have no gaps between them.
  void block(const Block& block, const float* head) const;

  /// Computes one tile, whose staged operands and results are in the registers below.
  void staged_tile(int64_t first, int64_t count) const;
  float* operand(size_t index) const { return home(program_.loads_[index].slot); }
  const float* result(size_t index) const { return home(program_.stores_[index].slot); }

 private:
  float* home(int slot) const;
  void load_into_home(const TileProgram::Load& load, const Block& tile) const;
  void store_from_home(const TileProgram::Transfer& store, const Block& tile) const;
  void run_tile(const Block& tile, const float* head, int64_t ahead) const;

  const TileProgram& program_;
  std::byte* const* operands_;
  std::byte* const* results_;
  float* registers_;
  simd::Slot* slots_;
};

}  // namespace taut::cpu
