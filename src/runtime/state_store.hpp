#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/mapped_file.hpp"
#include "runtime/program.hpp"
#include "runtime/remote.hpp"

namespace taut {

/// Where one program finds its state, so that a run looks up no name. Both lists are in the
/// program's order. It is valid until the store's `generation` changes.
struct Binding {
  std::vector<std::byte*> memory;
  std::vector<Remote> remotes;
};

/// The state that programs share, by name. Each piece lies where the last program wanted it: in
/// memory, in the offload file, or for as long as it is unchanged, where it came from.
class StateStore {
 public:
  explicit StateStore(Backend& backend) : backend_(backend) {}

  /// See OffloadSpace.
  void offload_to(const std::optional<std::string>& folder);

  /// State that does not exist yet starts as zeros, and prepared weights are left for the caller to
  /// set. State that the program does not use is evicted, where it can be, down to `room` bytes.
  Binding bind(const Program& program, int64_t room = INT64_MAX);
  /// Returns the size of the state that is in memory, but that the program does not use.
  int64_t unused_bytes(const Program& program) const;
  int64_t generation() const { return generation_; }

  bool has(const std::string& name) const { return state_.contains(name); }
  /// Adds state with this value, which is not copied until it has to be.
  void declare(const std::string& name, const Tensor& value);
  /// Creates the state if need be; otherwise it must have this type.
  void write(const std::string& name, const Tensor& value);
  /// Returns the value, which is good only until the next run. It is a copy only if the host cannot
  /// read the device's memory, and then a large one lies in a temporary file.
  Tensor view(const std::string& name) const { return view(find(name)); }
  Tensor read(const std::string& name) const { return read(find(name)); }
  int64_t byte_size(const std::string& name) const { return find(name).type.byte_size(); }
  /// Frees the state. If it is used again, it starts as zeros.
  void forget(const std::string& name);

  /// Notes that an update was cut off, so that any later use throws.
  void mark_lost() { is_lost_ = true; }
  void require_usable() const;

 private:
  struct State {
    TensorType type;
    /// The value that it was declared with, for as long as it is unchanged.
    std::optional<Tensor> original;
    DeviceMemory memory;
    /// Its offset in the file, once it has one. The bytes there are stale while it is in memory.
    int64_t offset = -1;
  };

  const State& find(const std::string& name) const;
  State& find_or_add(const std::string& name, const TensorType& type);
  std::vector<std::string> unused_names(const Program& program) const;
  Tensor view(const State& state) const;
  Tensor view_memory(const State& state) const;
  Tensor read(const State& state) const;
  void store_in_memory(State& state, const Tensor& value);
  void store_in_file(State& state, const Tensor& value);
  /// Gives the state an offset if it has none.
  const File& place_in_file(State& state);
  void move_to_memory(State& state);
  void move_to_file(State& state);
  void evict(State& state);

  Backend& backend_;
  std::unordered_map<std::string, State> state_;
  std::optional<std::string> folder_;
  std::optional<OffloadSpace> space_;
  /// The process that made the file.
  int owner_ = 0;
  int64_t file_end_ = 0;
  mutable std::shared_ptr<const MappedFile> mapping_;
  int64_t generation_ = 0;
  bool is_lost_ = false;
};

}  // namespace taut
