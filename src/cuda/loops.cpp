#include "cuda/loops.hpp"

#include <algorithm>

#include "ops/shape.hpp"

namespace taut::cuda {
namespace {

// So many blocks fill the largest GPUs. It is not the card's own figure, so that a sum is added in
// the same order on each.
constexpr int64_t enough_blocks = 1024;

std::vector<Ints> permuted(std::vector<Ints> lists, const Ints& order) {
  for (Ints& each : lists) each = permute(each, order);
  return lists;
}

}  // namespace

void for_each_element(Code& code, const Shape& shape, const Arrays& loaded,
                      const std::vector<Ints>& strides,
                      const std::function<void(const Texts&, const Texts&)>& body) {
  const int64_t count = element_count(shape);
  // One load for each thread is too few to keep the memory busy.
  const int64_t each = !loaded.empty() && count >= 4 * enough_blocks * block_threads ? 4 : 1;
  code.blocks = ceil_div(count, each * block_threads);
  const Ints order = axis_order(shape, strides[0]);
  std::vector<Ints> all = strides;
  for (const Array& x : loaded) all.push_back(x.strides);

  Texts values, offsets;
  const auto declare = [&](const auto& type) {
    const Text name = code.new_name();
    code.line("{} {}[{}];", type, name, each);
    return name + "[k]";
  };
  for (const Array& x : loaded) values.push_back(declare(x.dtype));
  while (offsets.size() < strides.size()) offsets.push_back(declare("Index"));
  const Text end = code.number(count);
  const auto open_loop = [&] {
    code.line("#pragma unroll");
    code.open("for (int k = 0; k < {}; ++k)", each);
    code.line("const Index i = (Index(blockIdx.x) * {} + k) * {} + threadIdx.x;", each,
              block_threads);
    code.line("if (i >= {}) continue;", end);
  };
  open_loop();
  const Texts at = code.offsets("i", permute(shape, order), permuted(all, order));
  for (size_t i = 0; i < offsets.size(); ++i) code.line("{} = {};", offsets[i], at[i]);
  for (size_t i = 0; i < values.size(); ++i)
    code.line("{} = {};", values[i], code.element(loaded[i], at[offsets.size() + i]));
  code.close();
  open_loop();
  body(values, offsets);
  code.close();
}

Lines::Lines(Code& code, const Shape& shape, const Ints& axes, const std::vector<Ints>& strides,
             bool may_split)
    : code_(code) {
  Ints kept, reduced;
  bool is_contiguous = true;
  for (const int64_t axis : axis_order(shape, strides[0])) {
    const bool is_reduced = std::ranges::count(axes, axis) > 0;
    (is_reduced ? reduced : kept).push_back(axis);
    if (shape[axis] > 1 && strides[0][axis] != 0) is_contiguous = is_reduced;
  }
  members_ = permute(shape, reduced), member_strides_ = permuted(strides, reduced);
  const int64_t count = element_count(permute(shape, kept)), length = element_count(members_);
  if (is_contiguous || count < 16) {
    team_ = length <= 4 ? 1 : length <= 32 ? 8 : length <= 1024 ? 32 : block_threads;
  } else if (length >= 16) {
    // A warp then reads one element from each of 32 neighbouring lines.
    spacing_ = 32, team_ = block_threads / spacing_;
  }
  const int64_t blocks = ceil_div(count, block_threads / team_);
  if (may_split && blocks > 0)
    parts_ = std::max<int64_t>(std::min(enough_blocks / blocks, length / (16 * team_)), 1);
  code.blocks = blocks * parts_;

  code.include("accumulators");
  const Texts block = code.coordinates("blockIdx.x", {blocks, parts_});
  part_ = block[1];
  lane_ = code.let("Index(threadIdx.x / {} % {})", spacing_, team_);
  const Text own = code.let("{} * {} + Index(threadIdx.x / {} * {} + threadIdx.x % {})", block[0],
                            block_threads / team_, spacing_ * team_, spacing_, spacing_);
  // A thread that has no line must still come to the barriers.
  exists_ = code.let("{} < {}", own, code.number(count));
  line_ = code.offsets(fmt::format("{} ? {} : 0", exists_, own), permute(shape, kept),
                       permuted(strides, kept));
}

void Lines::for_each(const std::function<void(const Texts&)>& body) {
  const Text end = code_.let("{} ? {} : 0", exists_, code_.number(element_count(members_)));
  code_.line("#pragma unroll 4");
  code_.open("for (Index j = {} * {} + {}; j < {}; j += {})", part_, team_, lane_, end,
             code_.number(parts_ * team_));
  Texts at = code_.offsets("j", members_, member_strides_);
  for (size_t i = 0; i < at.size(); ++i) at[i] = code_.let("{} + {}", line_[i], at[i]);
  body(at);
  code_.close();
}

Text Lines::total(const Text& accumulator, const std::function<Text(const Texts&)>& term) {
  const Text own = code_.new_name();
  code_.line("auto {} = {}::none();", own, accumulator);
  for_each([&](const Texts& at) { code_.line("{}.add({}{{{}}});", own, accumulator, term(at)); });
  return code_.let("team_total<{}, {}>({})", team_, spacing_, own);
}

void Lines::once(const std::function<void()>& body) {
  code_.open("if ({} && {} == 0)", exists_, lane_);
  body();
  code_.close();
}

void reduce(KernelBuilder& builder, const Shape& shape, const Ints& axes, std::vector<Ints> strides,
            const Reducer& reducer) {
  Shape kept = shape;
  for (const int64_t axis : axes) kept[axis] = 1;
  const int64_t count = element_count(kept);
  strides.push_back(
      Broadcast{shape}.strides(kept, dense_strides(kept, axis_order(shape, strides[0]))));

  Code code(reducer.name);
  Lines lines(code, shape, axes, strides, true);
  const Text total =
      lines.total(reducer.accumulator, [&](const Texts& at) { return reducer.term(code, at); });
  if (lines.parts() == 1) {
    lines.once([&] { reducer.finish(code, total, lines.line()); });
    return builder.add(code);
  }
  const Array totals = builder.workspace(lines.parts() * count * reducer.bytes);
  const auto total_at = [&](Code& own, const Text& offset) {
    own.line("static_assert(sizeof({}) <= {});", reducer.accumulator, reducer.bytes);
    return fmt::format("reinterpret_cast<{}*>({})[{}]", reducer.accumulator, own.pointer(totals),
                       offset);
  };
  lines.once([&] {
    const Text offset =
        code.let("{} * {} + {}", lines.part(), code.number(count), lines.line().back());
    code.line("{} = {};", total_at(code, offset), total);
  });
  builder.add(code);

  Code last(fmt::format("{}_of_parts", reducer.name));
  for (Ints& each : strides) each.insert(each.begin(), 0);
  strides.back()[0] = count;
  std::rotate(strides.begin(), strides.end() - 1, strides.end());
  Lines parts(last, with_axis(kept, 0, lines.parts()), {0}, strides);
  const Text whole =
      parts.total(reducer.accumulator, [&](const Texts& at) { return total_at(last, at[0]); });
  parts.once([&] { reducer.finish(last, whole, {parts.line().begin() + 1, parts.line().end()}); });
  builder.add(last);
}

DType sum_type(DType dtype) { return is_float(dtype) ? DType::f64 : DType::i64; }

}  // namespace taut::cuda
