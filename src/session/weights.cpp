#include "session/weights.hpp"

#include "base/finite.hpp"
#include "formats/packed_tensors.hpp"

namespace taut {

Weights::Weights(const onnx::Model& model, const std::map<std::string, std::string>& aliases,
                 StateStore& store)
    : model_(model), aliases_(aliases), store_(store) {
  for (const onnx::Initializer& initializer : model.graph.initializers) {
    initializers_.emplace(initializer.name, &initializer);
  }
}

std::vector<std::string> Weights::names() const {
  std::vector<std::string> names;
  for (const onnx::Initializer& initializer : model_.graph.initializers) {
    if (roles_.contains(initializer.name)) names.push_back(initializer.name);
  }
  for (const auto& [alias, name] : aliases_) {
    if (roles_.contains(name)) names.push_back(alias);
  }
  return names;
}

std::string Weights::own_name(const std::string& name) const {
  return aliases_.contains(name) ? aliases_.at(name) : name;
}

Tensor Weights::initial_value(const std::string& name) const {
  if (!roles_.contains(name)) {
    fail<InputError>("the model has no weight \"{}\"; it has {}", name, quoted_list(names()));
  }
  return onnx::stored_values(*initializers_.at(name));
}

void Weights::forget(const std::string& name) {
  restored_.erase(name), current_.erase(name);
  store_.forget(name);
}

void Weights::declare(const Program& program) {
  for (const Program::State& state : program.state) {
    if (!state.is_needed || state.is_prepared() || store_.has(state.name)) continue;
    const std::optional<Tensor> value = view(state.name);
    if (!value) continue;
    const auto& [dtype, shape] = state.input.type;
    const auto shard = shards_.find(state.name);
    store_.declare(state.name,
                   shard == shards_.end()
                       ? *value
                       : Tensor::borrow(dtype, shape, Elements(*value).address(shard->second),
                                        std::make_shared<Tensor>(*value)));
  }
}

void Weights::note_step(const Program& program) {
  for (const Program::State& state : program.state) current_.insert(state.name);
}

std::optional<Ints> Weights::current_range(const std::string& name, DType dtype) const {
  if (!current_.contains(name)) return std::nullopt;
  return Ints{(is_sharded(name) ? shards_.at(name) : 0) * size_of(dtype), store_.byte_size(name)};
}

void Weights::with_overrides(Tensors values, const std::function<void()>& work) {
  overrides_ = std::move(values);
  try {
    work();
  } catch (...) {
    overrides_.clear();
    throw;
  }
  overrides_.clear();
}

Tensor Weights::read(const std::string& name) const {
  const Tensor initial = initial_value(name);
  if (!store_.has(name)) store_.declare(name, initial);
  return store_.read(name);
}

void Weights::write(const std::string& name, const Tensor& value) {
  const Tensor initial = initial_value(name);
  require<InputError>(value.shape() == initial.shape(),
                      "the weight \"{}\" is {}, but the new value has the shape {}", name,
                      type_of(initial), to_string(value.shape()));
  store_.write(name, convert(value, initial.dtype(), name));
}

std::optional<Tensor> Weights::view(const std::string& name) const {
  if (overrides_.contains(name)) return overrides_.at(name);
  if (store_.has(name) && !is_sharded(name)) return store_.view(name);
  if (roles_.contains(name)) return initial_value(name);
  return restored_.contains(name) ? std::optional(restored_.at(name)) : std::nullopt;
}

bool Weights::is_ruined(const std::string& name) const {
  // An additive mask has infinities from the start.
  const int64_t count = count_not_finite(*view(name));
  return count > 0 && count > count_not_finite(initial_value(name));
}

onnx::Model Weights::updated_model() const {
  onnx::Model model = model_;
  // One file can be copied and deployed by itself, so only its size gives the result external data.
  model.has_external_data = false;
  for (onnx::Initializer& initializer : model.graph.initializers) {
    if (!roles_.contains(initializer.name)) continue;
    const Tensor value = *view(initializer.name);
    if (auto* packed = std::get_if<onnx::ForeignTensor>(&initializer.content)) {
      packed->raw_data = value.reshaped({value.size()});
    } else {
      initializer.content = value;
    }
  }
  return model;
}

}  // namespace taut
