#include "session/prepared_weights.hpp"

#include <set>

#include "compile/pass_list.hpp"
#include "ir/rewrite.hpp"
#include "ops/regions.hpp"

namespace taut {
namespace {

std::vector<std::string> key_of(const Program::State& state) {
  const Region& formula = state.input.formula;
  std::vector<std::string> key = {state.packing ? state.packing->layout : "",
                                  std::to_string(state.offset), formula ? "" : state.name};
  for (const Value weight : formula ? formula->inputs() : Values()) key.push_back(weight.name());
  return key;
}

}  // namespace

std::vector<DeviceMemory> PreparedWeights::bind(const Program& program, Binding& binding) {
  std::erase_if(copies_, [](const auto& copy) { return copy.second.memory.expired(); });
  std::vector<DeviceMemory> held;
  for (size_t i = 0; i < program.state.size(); ++i) {
    const Program::State& state = program.state[i];
    if (!state.is_needed || !state.is_prepared()) continue;
    DeviceMemory memory = find(state);
    if (!memory) {
      memory = make(state);
      copies_.emplace(key_of(state), Copy{state.input.formula, memory, state.bytes()});
    }
    binding.memory[i] = held.emplace_back(std::move(memory)).get();
  }
  return held;
}

std::pair<std::vector<DeviceMemory>, int64_t> PreparedWeights::partition(
    const Program& program) const {
  std::set<DeviceMemory> shared;
  for (const Program::State& state : program.state) {
    if (state.is_needed && state.is_prepared()) shared.insert(find(state));
  }
  int64_t others = 0;
  for (const auto& [key, copy] : copies_) {
    if (!copy.memory.expired() && !shared.contains(copy.memory.lock())) others += copy.bytes;
  }
  return {{shared.begin(), shared.end()}, others};
}

DeviceMemory PreparedWeights::find(const Program::State& state) const {
  const Region& formula = state.input.formula;
  for (auto [each, end] = copies_.equal_range(key_of(state)); each != end; ++each) {
    if (!formula || Op(Call{formula}) == Op(Call{each->second.formula}))
      return each->second.memory.lock();
  }
  return nullptr;
}

DeviceMemory PreparedWeights::make(const Program::State& state) const {
  const Region& formula = state.input.formula;
  std::vector<Tensor> sources;
  for (const Value weight : formula ? formula->inputs() : Values())
    sources.push_back(*weights_.view(weight.name()));
  const Tensor value =
      formula ? compute(editable_copy(*formula), backend_, sources) : *weights_.view(state.name);
  DeviceMemory memory = backend_.allocate(value.byte_size());
  upload_in_pieces(backend_, bytes_of(value), memory.get());
  for (const Tensor& source : sources) release_pages(bytes_of(source));
  if (!state.packing) return memory;
  DeviceMemory packed = backend_.allocate(state.packing->bytes);
  const Kernel kernel = {
      .operand_strides = {Ints()}, .result_strides = {Ints()}, .run = [&](const Addresses& at) {
        state.packing->run(at.operands[0], at.results[0]);
      }};
  std::byte *const from = memory.get() + state.offset, *const to = packed.get();
  backend_.execute([&] { backend_.launch(kernel, {&from, &to}); });
  backend_.synchronize();
  return packed;
}

}  // namespace taut
