#pragma once

#include <cstdint>
#include <deque>
#include <set>
#include <string>
#include <vector>

#include "backend/layout.hpp"
#include "compile/kernel_table.hpp"
#include "memory/module.hpp"
#include "memory/problem.hpp"

namespace taut {

/// Where a value lies before memory is planned.
struct Place {
  enum class Kind : uint8_t { buffer, state, constant };

  Kind kind = Kind::buffer;
  DType dtype = DType::f32;
  /// The number of the buffer or of the state, or a byte offset among the constants.
  int64_t index = 0;
  /// It counts elements, as in a View.
  int64_t offset = 0;
  /// They come from `Tasks::intern`.
  const Ints* strides = nullptr;

  bool is_buffer() const { return kind == Kind::buffer; }
  bool shares_storage(const Place& other) const {
    return kind == other.kind && index == other.index;
  }
  /// Counts from the start of the buffer, the state or the constants.
  int64_t byte_offset() const {
    return (kind == Kind::constant ? index : 0) + offset * size_of(dtype);
  }
};

using Places = SmallVector<Place, 4>;

/// The work of one graph, collected in any valid order and then turned into a Procedure.
class Tasks {
 public:
  explicit Tasks(KernelTable& kernels) : kernels_(kernels) {}

  struct Task {
    /// Its operands and results are still empty.
    memory::Operation op;
    /// The kernel's number, if the op runs one.
    int kernel = -1;
    Places operands;
    Places results;
    /// The pairs of a result and an operand that may share a buffer.
    SmallVector<memory::Reuse, 2> reuses;
    bool is_patient = false, is_urgent = false;
  };

  /// Returns a copy that lasts as long as this object.
  const Ints* intern(const Ints& strides) { return &*strides_.insert(strides).first; }
  Place new_buffer(const TensorType& type, const Ints& strides, const std::string& name);
  /// Set `is_updated` if a task will write it.
  Place new_state(const TensorType& type, const Ints& strides, const std::string& name,
                  bool is_updated);
  void add_name(const Place& place, const std::string& name);
  int64_t bytes_of(const Place& place) const;
  bool is_updated_state(const Place& place) const;
  bool is_written(const Place& state) const { return state_[state.index].writer >= 0; }

  void add(Task task);
  void add_copy(const TensorType& type, const Place& from, const Place& to, const std::string& why);
  /// Keeps any task from overwriting the place.
  void keep(const Place& place);
  /// Whatever writes state waits for the task that computes this.
  void add_gate(const Place& place);

  /// Fixes the order, and what is computed in place. Tasks that are added later come last.
  void schedule();
  /// Call it after `schedule`, and not for a constant.
  int tensor_of(const Place& place) { return tensor_of(place.kind, place.index); }
  memory::Procedure finish(std::string name, const Places& inputs, const Places& outputs);

 private:
  struct State {
    memory::Variable variable;
    bool is_updated = false;
    SmallVector<int, 4> readers;
    int writer = -1;
  };
  struct Buffer {
    memory::Names names;
    int writer = -1;
    int root = -1;
    int tensor = -1;
  };

  /// A Place without its strides, which the kernel knows by now.
  struct Storage {
    Place::Kind kind;
    /// A constant has none, since its byte offset says all.
    int index;
    int64_t byte_offset;
  };
  struct StoredTask {
    memory::Operation op;
    int kernel;
    /// In `storages_`, these are the start of its operands, that of its results, and their end.
    size_t operands, results, end;
  };

  int tensor_of(Place::Kind kind, int64_t index);
  memory::Operation to_operation(StoredTask& task);

  KernelTable& kernels_;
  std::set<Ints> strides_;
  /// A vector would hold the longest lists twice while it grows.
  std::deque<StoredTask> tasks_;
  std::deque<Storage> storages_;
  memory::Problem problem_;
  std::deque<Buffer> buffers_;
  std::deque<State> state_;
  std::vector<int> gates_, order_;
  std::vector<memory::Variable> tensors_;
};

}  // namespace taut
