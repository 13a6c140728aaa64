#include "generate/decoder.hpp"

#include <algorithm>
#include <bit>

#include "base/elements.hpp"

namespace taut {

bool has_input(const Job& job, std::string_view name) {
  return std::ranges::find(job.inputs, name, &TensorInfo::name) != job.inputs.end();
}

Tensors token_inputs(const Job& job, const std::map<std::string, Ints>& arrays) {
  Tensors inputs;
  for (const auto& [name, values] : arrays) {
    const auto input = std::ranges::find(job.inputs, name, &TensorInfo::name);
    if (input != job.inputs.end())
      inputs[name] = convert(Tensor({1, std::ssize(values)}, values), input->dtype, name);
  }
  return inputs;
}

int64_t padded_length(int64_t length, int64_t least) {
  constexpr int64_t longest_step = 512;
  const auto power = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(length)));
  return std::clamp(power, least, std::max(round_up(length, longest_step), least));
}

}  // namespace taut
