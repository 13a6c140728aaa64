#include "import/lowerings/heads.hpp"

#include "import/lowerings/common.hpp"
#include "import/lowerings/parts.hpp"
#include "ops/matmul.hpp"

namespace taut {

Value split_heads(Value x, int64_t heads) {
  require(x.rank() == 3 && heads > 0 && x.shape()[2] % heads == 0, "{} does not hold {} heads",
          x.type(), heads);
  return move_axis(reshape(x, {x.shape()[0], x.shape()[1], heads, x.shape()[2] / heads}), 2, 1);
}

Value join_heads(Value x) {
  const Shape& shape = x.shape();
  return reshape(move_axis(x, 1, 2), {shape[0], shape[2], shape[1] * shape[3]});
}

Value grouped_matmul(Value a, Value b) {
  const int64_t heads = a.shape()[1], groups = b.shape()[1];
  require(groups > 0 && heads % groups == 0 && a.shape()[0] == b.shape()[0],
          "the heads of {} cannot share those of {}", a.type(), b.type());
  // Fused attention takes the repeats away again. Single rows are stacked, which copies nothing.
  if (a.shape()[2] != 1) return matmul(a, repeat_each(b, 1, heads / groups));
  const Value stacked = reshape(a, {a.shape()[0], groups, heads / groups, a.shape()[3]});
  return reshape(matmul(stacked, b), joined(part_of(a.shape(), 0, 3), {b.shape()[3]}));
}

Value rotate_pairs(Value x, Value cosine, Value sine, bool is_interleaved) {
  require(cosine.rank() == 3 && 2 * cosine.shape()[2] <= x.shape()[3],
          "the angles {} do not fit the heads {}", cosine.type(), x.type());
  const int64_t size = x.shape()[3], turned = 2 * cosine.shape()[2];
  const Shape halves = with_size(x.shape(), 3, turned / 2);
  const Value c = broadcast_to(unsqueeze(cosine, 1), halves);
  const Value s = broadcast_to(unsqueeze(sine, 1), halves);
  const Values parts = split(x, 3, {turned, size - turned});
  const int pair_axis = is_interleaved ? 4 : 3;
  const Value pairs = reshape(parts[0], with_axis(halves, pair_axis, 2));
  const Value a = pick(pairs, pair_axis, 0), b = pick(pairs, pair_axis, 1);
  const Value front = reshape(stack({a * c - b * s, a * s + b * c}, pair_axis), parts[0].shape());
  return turned < size ? concat({front, parts[1]}, 3) : front;
}

}  // namespace taut
