#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "formats/onnx.hpp"
#include "runtime/state_store.hpp"

namespace taut {

/// The initializers that programs read as state. Each stays in the model's file until a program is
/// about to run with it, and from then on its value is the store's.
class Weights {
 public:
  /// `aliases` are further names of tied weights.
  Weights(const onnx::Model& model, const std::map<std::string, std::string>& aliases,
          StateStore& store);

  /// Makes an initializer state.
  void add(const std::string& name, Role role) { roles_[name] = role; }
  const std::map<std::string, Role>& roles() const { return roles_; }
  /// Returns the names in the file's order, followed by the aliases.
  std::vector<std::string> names() const;
  /// Returns the initializer's name if `name` is an alias, and otherwise `name`.
  std::string own_name(const std::string& name) const;

  /// Optimizer state starts from this value, as a checkpoint holds it, rather than from zeros.
  void restore(const std::string& name, const Tensor& value) { restored_[name] = value; }

  /// Frees optimizer state, to which no program may be bound.
  void forget(const std::string& name);

  /// Gives the store the first values of the state that the program needs.
  void declare(const Program& program);

  /// This rank has only the elements of this optimizer state from `first` on, as a vector.
  void shard(const std::string& name, int64_t first) { shards_[name] = first; }
  bool is_sharded(const std::string& name) const { return shards_.contains(name); }
  /// Notes, after a training step with other ranks, that this one has current values of its state.
  void note_step(const Program& program);
  /// If this rank has current values of the state, returns their first byte in the whole, and their
  /// number of bytes.
  std::optional<Ints> current_range(const std::string& name, DType dtype) const;
  /// Returns a view of those values.
  Tensor current_values(const std::string& name) const { return store_.view(name); }
  /// Makes `view` return these values for as long as `work` runs.
  void with_overrides(Tensors values, const std::function<void()>& work);

  /// Returns the value in the model's file. Throws InputError unless the initializer is state.
  Tensor initial_value(const std::string& name) const;
  Tensor read(const std::string& name) const;
  void write(const std::string& name, const Tensor& value);

  /// Returns a weight or optimizer state as StateStore::view does, or nothing for optimizer state
  /// that is still zeros.
  std::optional<Tensor> view(const std::string& name) const;
  /// Whether a trained weight is infinite or NaN in more places than it was in the model's file.
  bool is_ruined(const std::string& name) const;
  /// Returns the model with such views for its initializers.
  onnx::Model updated_model() const;

 private:
  const onnx::Model& model_;
  const std::map<std::string, std::string>& aliases_;
  StateStore& store_;
  std::map<std::string, const onnx::Initializer*> initializers_;
  std::map<std::string, Role> roles_;
  Tensors restored_, overrides_;
  std::map<std::string, int64_t> shards_;
  std::set<std::string> current_;
};

}  // namespace taut
