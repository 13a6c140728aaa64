#include "ops/random.hpp"

#include <Random123/philox.h>

#include <algorithm>

#include "ops/rules.hpp"

namespace taut {

uint64_t mix_key(uint64_t key, uint64_t number) {
  return r123::Philox2x64()({{number, 0}}, {{key}})[0];
}

void draw_uniform(uint64_t key, int64_t first, std::span<float> numbers) {
  const auto low = [](uint64_t bits) { return static_cast<uint32_t>(bits); };
  for (size_t i = 0; i < numbers.size(); i += 4) {
    const uint64_t block = (first + i) / 4;
    const auto bits =
        r123::Philox4x32()({{low(block), low(block >> 32), 0, 0}}, {{low(key), low(key >> 32)}});
    for (size_t lane = 0; lane < std::min<size_t>(4, numbers.size() - i); ++lane) {
      numbers[i + lane] = static_cast<float>(bits[lane] >> 8) * 0x1p-24F;
    }
  }
}

TensorType MixKey::infer(const TensorType& key, const TensorType& number) const {
  require_type(key, {DType::i64, {}}, "the key");
  require_type(number, key, "the number");
  return key;
}

void MixKey::evaluate(const Evaluation& op) const {
  op.out[0].set_integer(0, static_cast<int64_t>(mix_key(op.in[0].integer(0), op.in[1].integer(0))));
}

TensorType Draw::infer(const Types& operands) const {
  require(operands.size() == 1 || operands.size() == 2, "draw takes a key, and maybe a threshold");
  require_type(operands[0], {DType::i64, {}}, "the key");
  if (operands.size() == 1) return {DType::f32, shape};
  require_type(operands[1], {DType::f32, {}}, "the threshold");
  return {DType::boolean, shape};
}

void Draw::evaluate(const Evaluation& op) const {
  std::vector<float> numbers(op.out[0].size());
  draw_uniform(op.in[0].integer(0), 0, numbers);
  for (int64_t i = 0; i < std::ssize(numbers); ++i) {
    op.out[0].set_real(i, op.in.size() == 1 ? numbers[i] : numbers[i] >= op.in[1].real(0) ? 1 : 0);
  }
}

}  // namespace taut
