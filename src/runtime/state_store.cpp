#include "runtime/state_store.hpp"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/pieces.hpp"
#include "base/strides.hpp"

namespace taut {
namespace {

constexpr int64_t page_bytes = 4096, least_worth_a_file = 64 << 10;

bool is_stored(const Program::State& state) { return state.is_needed && !state.is_prepared(); }

/// Returns where a slice of a weight lies in the whole weight.
Remote rows_of(const Input& input) {
  if (!input.part) return {};
  const auto& [axis, first, whole] = *input.part;
  const int64_t entry = row_major_strides(whole)[axis] * size_of(input.type.dtype);
  return {.offset = first * entry,
          .rows = element_count({whole.begin(), whole.begin() + axis}),
          .row_stride = whole[axis] * entry};
}

}  // namespace

void StateStore::offload_to(const std::optional<std::string>& folder) {
  space_.emplace(backend_, folder);
  folder_ = folder;
  owner_ = ::getpid();
}

StateStore::State& StateStore::find_or_add(const std::string& name, const TensorType& type) {
  State& state = state_.try_emplace(name, State{type}).first->second;
  ensure(state.type == type, "the state \"{}\" is {}, not {}", name, state.type, type);
  return state;
}

std::vector<std::string> StateStore::unused_names(const Program& program) const {
  std::set<std::string> names;
  for (const auto& [name, state] : state_) {
    if (state.memory) names.insert(name);
  }
  for (const Program::State& each : program.state) {
    if (is_stored(each)) names.erase(each.name);
  }
  return {names.begin(), names.end()};
}

int64_t StateStore::unused_bytes(const Program& program) const {
  int64_t bytes = 0;
  for (const std::string& name : unused_names(program)) bytes += state_.at(name).type.byte_size();
  return bytes;
}

Binding StateStore::bind(const Program& program, int64_t room) {
  require_usable();
  struct Need {
    State* state;
    bool is_offloaded, is_updated = false;
  };
  std::map<std::string, Need> needs;
  for (const Program::State& each : program.state) {
    if (!is_stored(each)) continue;
    const Need need = {&find_or_add(each.name, each.input.whole_type()), each.is_offloaded};
    needs.try_emplace(each.name, need).first->second.is_updated |= each.is_updated;
  }
  int64_t file_end = file_end_;
  for (const auto& [name, need] : needs) {
    if (need.is_offloaded && need.state->offset < 0 && (need.is_updated || !need.state->original))
      file_end += round_up(need.state->type.byte_size(), page_bytes);
  }
  if (space_) space_->reserve(file_end);

  // Evictions come first, to make room for what is loaded.
  int64_t unused = unused_bytes(program);
  for (const std::string& name : unused_names(program)) {
    State& state = state_.at(name);
    if (unused <= room || (!state.original && !space_)) continue;
    evict(state);
    unused -= state.type.byte_size();
  }
  for (const auto& [name, need] : needs) {
    if (need.is_offloaded) need.is_updated ? move_to_file(*need.state) : evict(*need.state);
  }
  for (const auto& [name, need] : needs) {
    if (!need.is_offloaded) move_to_memory(*need.state);
    if (need.is_updated) need.state->original.reset();
  }

  Binding binding;
  for (const Program::State& each : program.state) {
    std::byte*& memory = binding.memory.emplace_back();
    Remote& remote = binding.remotes.emplace_back(rows_of(each.input));
    if (!is_stored(each)) continue;
    const State& state = state_.at(each.name);
    if (state.memory) {
      memory = state.memory.get() + remote.offset;
    } else if (state.original) {
      remote.mapped = bytes_of(*state.original).data();
    } else if (space_) {
      remote.space = &*space_;
      remote.offset += state.offset;
    }
  }
  return binding;
}

void StateStore::store_in_memory(State& state, const Tensor& value) {
  DeviceMemory memory = state.memory ? state.memory : backend_.allocate(state.type.byte_size());
  upload_in_pieces(backend_, bytes_of(value), memory.get());
  if (!std::exchange(state.memory, std::move(memory))) ++generation_;
}

void StateStore::store_in_file(State& state, const Tensor& value) {
  const File& file = place_in_file(state);
  file.write(state.offset, bytes_of(value));
  if (state.memory || state.original) ++generation_;
  state.memory.reset();
  state.original.reset();
}

const File& StateStore::place_in_file(State& state) {
  if (!space_) fail_internally("there is no offload file");
  if (state.offset < 0) {
    const int64_t end = file_end_ + round_up(state.type.byte_size(), page_bytes);
    space_->reserve(end);
    state.offset = std::exchange(file_end_, end);
  }
  return space_->file();
}

void StateStore::move_to_memory(State& state) {
  if (state.memory) return;
  if (state.original || state.offset >= 0) return store_in_memory(state, view(state));
  state.memory = backend_.allocate(state.type.byte_size());
  ++generation_;
}

void StateStore::move_to_file(State& state) {
  if (state.memory || state.original) return store_in_file(state, view(state));
  place_in_file(state);
}

void StateStore::evict(State& state) {
  if (!state.original) return move_to_file(state);
  if (std::exchange(state.memory, nullptr)) ++generation_;
}

void StateStore::declare(const std::string& name, const Tensor& value) {
  ensure(!has(name), "the state \"{}\" exists", name);
  find_or_add(name, type_of(value)).original = value;
}

void StateStore::write(const std::string& name, const Tensor& value) {
  require_usable();
  State& state = find_or_add(name, type_of(value));
  if (space_ && !state.memory) return store_in_file(state, value);
  store_in_memory(state, value);
  state.original.reset();
}

Tensor StateStore::view_memory(const State& state) const {
  const auto& [dtype, shape] = state.type;
  if (backend_.shares_host_memory())
    return Tensor::borrow(dtype, shape, state.memory.get(), state.memory);
  if (state.type.byte_size() < least_worth_a_file) return read(state);
  // A checkpoint holds views of all the state at once, which the host may have no room for.
  const OffloadSpace copy(backend_, folder_.value_or(File::temporary_folder()));
  copy.move(0, state.memory.get(), state.type.byte_size(), true);
  const auto mapping = std::make_shared<const MappedFile>(copy.file());
  return Tensor::borrow(dtype, shape, mapping->bytes().data(), mapping);
}

Tensor StateStore::view(const State& state) const {
  if (state.memory) return view_memory(state);
  if (state.original) return *state.original;
  if (state.offset < 0 || !space_) return {state.type.dtype, state.type.shape};
  if (!mapping_ || std::ssize(mapping_->bytes()) < file_end_)
    mapping_ = std::make_shared<const MappedFile>(space_->file());
  return Tensor::borrow(state.type.dtype, state.type.shape, mapping_->bytes().data() + state.offset,
                        mapping_);
}

Tensor StateStore::read(const State& state) const {
  Tensor copy(state.type.dtype, state.type.shape);
  char* const bytes = static_cast<char*>(copy.mutable_data());
  if (state.memory) {
    backend_.download(state.memory.get(), bytes, copy.byte_size());
  } else {
    copy_in_pieces(bytes_of(view(state)), bytes);
  }
  return copy;
}

const StateStore::State& StateStore::find(const std::string& name) const {
  require_usable();
  return state_.at(name);
}

void StateStore::forget(const std::string& name) {
  ++generation_;
  const auto found = state_.find(name);
  if (found == state_.end()) return;
  State& state = found->second;
  if (state.offset < 0 || !space_) return void(state_.erase(found));
  // It keeps its place, or the file would grow each time.
  state.memory.reset(), state.original.reset();
  const std::string zeros(std::min<int64_t>(state.type.byte_size(), stream_bytes), '\0');
  for (int64_t at = 0; at < state.type.byte_size(); at += std::ssize(zeros))
    space_->file().write(state.offset + at,
                         std::string_view(zeros).substr(0, state.type.byte_size() - at));
}

void StateStore::require_usable() const {
  require<Error>(!space_ || owner_ == ::getpid(),
                 "a forked process cannot use its parent's offload files");
  require<Error>(!is_lost_,
                 "the weights are half updated, since a step failed in the middle of its update\n  "
                 "hint: the last checkpoint is whole; resume from that.");
}

}  // namespace taut
