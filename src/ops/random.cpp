#include "ops/random.hpp"

#include <Random123/philox.h>

#include <vector>

#include "ops/rules.hpp"

namespace taut {
namespace {

/// Writes `count` numbers or flags from the index `first` on, to the result's elements from `at`
/// on.
void draw_into(const Evaluation& op, int64_t first, int64_t count, int64_t at) {
  std::vector<float> numbers(count);
  draw_uniform(op.in[0].integer(0), first, numbers);
  const bool is_mask = op.out[0].type->dtype == DType::boolean;
  for (const float number : numbers)
    op.out[0].set_real(at++, !is_mask ? number : number >= op.in[1].real(0) ? 1 : 0);
}

}  // namespace

uint64_t mix_key(uint64_t key, uint64_t number) {
  return r123::Philox2x64()({{number, 0}}, {{key}})[0];
}

void draw_uniform(uint64_t key, int64_t first, std::span<float> numbers) {
  const auto low = [](uint64_t bits) { return static_cast<uint32_t>(bits); };
  for (size_t i = 0; i < numbers.size();) {
    const uint64_t block = (first + i) / 4;
    const auto bits =
        r123::Philox4x32()({{low(block), low(block >> 32), 0, 0}}, {{low(key), low(key >> 32)}});
    for (size_t lane = (first + i) % 4; lane < 4 && i < numbers.size(); ++lane)
      numbers[i++] = static_cast<float>(bits[lane] >> 8) * 0x1p-24F;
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

void Draw::evaluate(const Evaluation& op) const { draw_into(op, 0, op.out[0].size(), 0); }

TensorType DrawRows::infer(const Types& operands) const {
  require(!operands.empty() && operands.back().dtype == DType::i64 && operands.back().rank() == 1,
          "the last operand must be a list of rows");
  return Draw{{operands.back().size(), width}}.infer({operands.begin(), operands.end() - 1});
}

void DrawRows::evaluate(const Evaluation& op) const {
  const In& rows = op.in.back();
  for (int64_t i = 0; i < rows.size(); ++i)
    draw_into(op, rows.integer(i) * width, width, i * width);
}

Value draw_rows(Value dense, Value rows, int64_t width) {
  require(dense.defined_by<Draw>() && width > 0 && dense.size() % width == 0,
          "{} is no draw of rows of {}", dense.type(), width);
  return emit_all(DrawRows{width}, joined({dense.node().operands, {rows}}))[0];
}

}  // namespace taut
