#include "api/prepared_weights.hpp"

#include "api/pipeline.hpp"
#include "ir/rewrite.hpp"
#include "ops/regions.hpp"

namespace taut {

std::vector<DeviceMemory> PreparedWeights::bind(const Program& program,
                                                Executor::Binding& binding) {
  std::erase_if(copies_, [](const auto& copy) { return copy.second.memory.expired(); });
  std::vector<DeviceMemory> held;
  for (size_t i = 0; i < program.state.size(); ++i) {
    const Program::State& state = program.state[i];
    if (state.is_needed && state.is_prepared())
      binding[i] = held.emplace_back(find_or_make(state)).get();
  }
  return held;
}

DeviceMemory PreparedWeights::find_or_make(const Program::State& state) {
  const Region& formula = state.input.formula;
  std::vector<std::string> key = {state.packing ? state.packing->layout : "",
                                  std::to_string(state.offset), formula ? "" : state.name};
  for (const Value weight : formula ? formula->inputs() : Values()) key.push_back(weight.name());
  for (auto [each, end] = copies_.equal_range(key); each != end; ++each) {
    if (!formula || Op(Call{formula}) == Op(Call{each->second.formula}))
      return each->second.memory.lock();
  }
  DeviceMemory memory = make(state);
  copies_.emplace(key, Copy{formula, memory});
  weights_.release_pages();
  return memory;
}

DeviceMemory PreparedWeights::make(const Program::State& state) const {
  const Region& formula = state.input.formula;
  std::vector<Tensor> sources;
  for (const Value weight : formula ? formula->inputs() : Values())
    sources.push_back(*weights_.view(weight.name()));
  const Tensor value =
      formula ? compute(editable_copy(*formula), backend_, sources) : *weights_.view(state.name);
  DeviceMemory memory = backend_.allocate(value.byte_size());
  backend_.upload(value.data(), memory.get(), value.byte_size());
  if (!state.packing) return memory;
  DeviceMemory packed = backend_.allocate(state.packing->bytes);
  backend_.execute([&] { state.packing->run(memory.get() + state.offset, packed.get()); });
  return packed;
}

}  // namespace taut
