#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/small_vector.hpp"
#include "taut/experimental.hpp"

// A program after its order has been fixed: graphs of ops that read and write tensors. It knows
// sizes and nothing about kernels. Unlike the IR it is imperative, since a result that is computed
// in place has become its operand, modified.

namespace taut::memory {

using experimental::Context;
using experimental::CopyStrategy;

/// The numbers of a few tensors.
using TensorList = SmallVector<int, 4>;
using Names = SmallVector<std::string, 1>;

/// The name of a kernel's scratch.
inline constexpr std::string_view scratch_name = "(scratch)";

struct Variable {
  int64_t bytes = 0;
  /// The names of the values that it holds, one after another. There may be none.
  Names names;
  /// If not -1, the tensor lies outside the arena, in the caller's buffer of this number, and is
  /// live throughout. Only the main graph has such tensors.
  int external = -1;
};

/// Operands cross into a called graph by value: what it does to an input shows only if the call
/// declares that input modified. Whether bytes really move is the planner's decision.
struct Operation {
  enum class Kind : uint8_t {
    /// Reads its operands and writes all of its results. A result that is also an operand is
    /// modified in place. Scratch is a result that nobody reads.
    kernel,
    /// Operand i is the callee's input i, and result o its output o.
    call,
    /// Operand 0 is the condition, and operand i + 1 is input i of both callees.
    branch,
    /// Operands and body are as for the IR's Loop: operand i is the body's input i, but for the
    /// trip count, and result o is the body's output o + 1.
    loop,
  };

  /// Marks a kernel that starts or finishes the transfer numbered `code` of its one tensor.
  enum class Phase : uint8_t { none, start, finish };

  Kind kind = Kind::kernel;
  TensorList operands;
  TensorList results;
  /// The indices of the called graphs: one, or two for a branch.
  std::vector<int> callees;
  /// For a call: the operands, ascending, that take the final value of their input. No tensor is
  /// among them twice.
  std::vector<int> modified;

  /// The caller's number for what a kernel or a loop does. Ops with equal codes and equal wiring
  /// are interchangeable.
  int code = 0;
  /// How much outlining gains by removing one copy of this op.
  double value = 0;
  /// Whether it multiplies matrices, and so takes long enough to hide a transfer.
  bool is_product = false;
  /// Whether it can refuse the run, and so stays even if nobody reads its results.
  bool is_check = false;
  Context context = Context::normal;
  std::string name;
  Phase transfer = Phase::none;
  /// Whether it goes on writing its results while later ops run, so they must stay in memory.
  bool pins_results = false;

  /// The operand that feeds a callee's input; for a loop, not meaningful for the iteration number.
  int operand_for(int input) const { return operands[input + (kind == Kind::branch)]; }
  /// The callee's output that feeds a result.
  int output_for(int result) const { return result + (kind == Kind::loop); }
};

/// The results of a call or a branch are tensors that nothing has used before; a loop's may also be
/// the initial value that it replaces, if that is passed only once. Inputs are distinct. Each
/// output of a loop's body is either the input that it replaces or a tensor of its own, so that the
/// carried copies cannot disturb each other. The body of a loop or a branch changes no input that
/// it does not replace.
struct Procedure {
  std::string name;
  std::vector<Variable> tensors;
  std::vector<int> inputs;
  std::vector<int> outputs;
  std::vector<Operation> ops;
};

/// Graph 0 is the main one. There is no recursion, and no graph that a branch or a loop uses is
/// used in another way as well.
struct Module {
  std::vector<Procedure> graphs;
};

/// The graphs that the main one reaches, each after all those that it calls.
std::vector<int> callees_first(const Module& module);

/// Returns the op's operands, and then its results.
TensorList tensors_of(const Operation& op);

/// Holds for each tensor the first and the last op that has it as an operand or a result.
struct Spans {
  explicit Spans(const Procedure& graph);

  /// For an unused tensor, these are INT_MAX and -1.
  std::vector<int> first, last;
};

/// The tensors that an op changes: its results, and a call's modified operands.
TensorList written_by(const Operation& op);

/// Throws an internal error that names the first broken rule of this header.
void verify(const Module& module);

}  // namespace taut::memory
