// Writes the kernels of device_code/attention.cuh, which take every form of attention in f32.

#include "ops/attention.hpp"

#include "cuda/kernels.hpp"
#include "ops/shape.hpp"

namespace taut::cuda {
namespace {

// These are tile_rows, and a bound on the kernels' static shared memory.
constexpr int64_t tile_rows = 32, static_shared_bytes = 1024;

/// Any of the four ops, in the terms of the dense one.
class Problem {
 public:
  Problem(const Attention& op, const PackedAttention* packed, bool is_gradient, bool learns_term,
          KernelBuilder& builder)
      : op_(op),
        is_packed_(packed),
        is_gradient_(is_gradient),
        learns_term_(learns_term),
        builder_(builder) {
    const Array q = rows_operand(0), k = rows_operand(1), v = rows_operand(2);
    depth_ = q.shape.back(), width_ = v.shape.back();
    scores_ = packed ? packed->scores : with_size(q.shape, q.rank() - 1, k.shape.end()[-2]);
    heads_ = element_count(part_of(scores_, 0, static_cast<int>(scores_.size()) - 2));
    samples_ = packed ? packed->samples : 1;
    group_ = packed ? q.shape[1] / std::max<int64_t>(k.shape[1], 1) : group_size(q.shape, k.shape);
    require<UnsupportedError>(std::max({queries(), keys(), q.shape[0], k.shape[0]}) < INT32_MAX / 2,
                              "attention has too many rows for the GPU");
    add_rows("q", q), add_rows("k", k, group_), add_rows("v", v, group_);
    add_masks();
    if (is_gradient)
      add_gradients(q, k, v);
    else
      add_rows("y", builder.result_like(0, q));
    builder.kernel.flops = 2 * heads_ / samples_ * (packed ? q.shape[0] : queries()) * keys() *
                           (depth_ + width_) * (is_gradient ? 2 : 1);
  }

  void add_launches() {
    if (learns_term_) builder_.zero(builder_.result(3));
    add_launch(is_gradient_ ? "differentiate_queries" : "attend", false);
    if (is_gradient_) add_launch("differentiate_keys", true);
    for (size_t i = 0; is_packed_ && i < (is_gradient_ ? 3 : 1); ++i)
      add_fillers(builder_.result(i), list(i > 0));
  }

 private:
  /// A member of Head. Its array has axes that count the heads, and then the matrix's two.
  struct Member {
    std::string_view name;
    Array array;
  };

  int64_t queries() const { return scores_.end()[-2]; }
  int64_t keys() const { return scores_.back(); }
  size_t last_operand() const { return builder_.kernel.operand_strides.size() - 1; }
  Array list(bool of_keys) {
    return builder_.row_major_operand(last_operand() - is_gradient_ - !of_keys);
  }

  /// Neighbouring threads read a row's neighbouring features.
  Array rows_operand(size_t index) {
    const Array x = builder_.operand(index);
    return x.strides.back() == 1 || x.shape.back() == 1
               ? x
               : builder_.operand(index, dense_like(x.shape, x.strides, {x.rank() - 1}));
  }

  void add_rows(std::string_view name, Array x, int64_t group = 1) {
    if (is_packed_) {
      x = *x.view(Op(Transpose{{1, 0, 2}}));
      x.shape = with_axis(x.shape, 0, samples_), x.strides = with_axis(x.strides, 0, 0);
    }
    const int axis = x.rank() - 2;
    members_.push_back(
        {name, {x.place, x.dtype, with_axis(x.shape, axis, group), with_axis(x.strides, axis, 0)}});
  }

  void add_masks() {
    if (op_.has_bias) members_.push_back({"bias", builder_.operand(Attention::bias_operand)});
    if (op_.has_spans) members_.push_back({"spans", builder_.operand(op_.spans_operand())});
    if (op_.has_fill) members_.push_back({"fill", builder_.operand(op_.fill_operand())});
    if (op_.has_term)
      members_.push_back({"term", builder_.operand(op_.term_operand()).broadcast(scores_)});
  }

  void add_gradients(const Array& q, const Array& k, const Array& v) {
    add_rows("dy", rows_operand(last_operand()));
    add_rows("dq", builder_.result_like(0, q));
    add_rows("dk", builder_.result_like(1, k), group_);
    add_rows("dv", builder_.result_like(2, v), group_);
    if (learns_term_) members_.push_back({"dterm", builder_.result(3).broadcast(scores_)});
    // Its strides count whole Statistics, which are three numbers each.
    const Shape rows = with_size(q.shape, q.rank() - 1, 1);
    add_rows("statistics", {builder_.scratch(DType::f32, with_axis(rows, 0, 3)).place, DType::f32,
                            rows, row_major_strides(rows)});
  }

  /// Chooses as many rows for a block as its shared memory allows.
  int64_t fit_block(Code& code) const {
    const int64_t deep = round_up(depth_, 8) + 4, broad = round_up(width_, 8) + 4;
    for (int64_t rows = 64; rows >= 16; rows /= 2) {
      code.threads = static_cast<int>(rows / 16 * 32);
      code.shared_bytes =
          4 * ((tile_rows + rows) * deep + (tile_rows + (is_gradient_ ? rows : 0)) * broad);
      if (code.shared_bytes + static_shared_bytes <= builder_.setting().gpu.shared_bytes())
        return rows;
    }
    fail<UnsupportedError>(
        "attention with {} features in a head does not fit this GPU's shared memory",
        std::max(depth_, width_));
  }

  void declare_form(Code& code, int64_t block_rows) const {
    const std::pair<const char*, int64_t> constants[] = {
        {"depth", depth_},
        {"width", width_},
        {"block_rows", block_rows},
        {"rounds", op_.rounds || builder_.setting().allows_tf32},
        {"has_bias", op_.has_bias},
        {"has_spans", op_.has_spans},
        {"has_fill", op_.has_fill},
        {"has_dropout", op_.has_dropout},
        {"has_term", op_.has_term},
        {"hides_term", op_.hides_term},
        {"learns_term", learns_term_},
        {"replaces_hidden", op_.replaces == Attention::hidden},
        {"replaces_outside", op_.replaces == Attention::outside},
        {"guards_masked", op_.guard != static_cast<int>(Softmax::Guard::none)},
        {"guards_any", op_.guard == static_cast<int>(Softmax::Guard::any)}};
    code.declare("struct Form {\n");
    for (const auto& [name, value] : constants)
      code.declare(fmt::format("  static constexpr int {} = {};\n", name, value));
    code.declare("};\n");
  }

  /// Declares head_at(i), which returns the Head whose number is first + i.
  void declare_heads(Code& code, const Text& first) {
    const Text sample = code.coordinates(first, {samples_, heads_ / samples_})[0];
    Texts rows;
    for (const bool of_keys : {false, true}) {
      Text arguments = code.number(of_keys ? keys() : queries());
      if (is_packed_)
        arguments += fmt::format(", {}, {}, {}", sample, code.pointer(list(of_keys)),
                                 code.number(list(of_keys).size()));
      rows.push_back(code.let("Rows({})", arguments));
    }
    code.open("const auto head_at = [&](int member)");
    const Text number = code.let("{} + member", first);
    code.line("Head<Form> head = {{{}, int({}), int({}), {}, {}}};", number, code.number(queries()),
              code.number(keys()), join(rows), code.constant(DType::f32, op_.scale));
    if (const size_t key = op_.key_operand(); op_.has_dropout) {
      code.line("head.draws.key = {};", code.load(builder_.operand(key), "0"));
      code.line("head.threshold = {};", code.load(builder_.operand(key + 1), "0"));
      code.line("head.gain = {};", code.load(builder_.operand(key + 2), "0"));
    }
    for (const auto& [name, x] : members_) {
      const int axes = x.rank() - 2;
      const Text start =
          code.offsets(number, part_of(x.shape, 0, axes), {part_of(x.strides, 0, axes)})[0];
      code.line("head.{0} = {{reinterpret_cast<decltype(head.{0}.data)>({1}) + {2}, {3}, {4}}};",
                name, code.pointer(x), start, code.number(x.strides[axes]),
                code.number(x.strides.back()));
    }
    code.line("return head;");
    code.close(";");
  }

  void add_launch(std::string_view name, bool owns_keys) {
    Code code(name);
    code.include("attention");
    const int64_t rows = fit_block(code), sharing = owns_keys ? group_ : 1;
    const Shape grid = {ceil_div(owns_keys ? keys() : queries(), rows), heads_ / sharing};
    code.blocks = element_count(grid);
    declare_form(code, rows);
    const Texts block = code.coordinates("blockIdx.x", grid);
    declare_heads(code, code.let("{} * {}", block[1], code.number(sharing)));
    if (owns_keys) {
      code.line("{}<Form>(head_at, {}, {} * {});", name, code.number(sharing), block[0], rows);
    } else {
      // Under a causal mask the last queries take longest, so they start first.
      code.line("{}(head_at(0), ({} - {}) * {});", name, code.number(grid[0] - 1), block[0], rows);
    }
    builder_.add(code);
  }

  /// A filler gets the result of the row that it repeats, or a gradient of 0.
  void add_fillers(const Array& y, const Array& rows) {
    Code code("fillers");
    code.include("attention_head");
    const std::vector strides = {y.strides, with_size(y.strides, 0, 0), along(3, 0)};
    for_each_element(code, y.shape, {}, strides, [&](const Texts&, const Texts& at) {
      const Text own = code.pointer(rows);
      code.line("if ({0} == 0 || {1}[{0}] != {1}[{0} - 1]) continue;", at[2], own);
      const Text original = fmt::format("first_at_least({1}, {0}, {1}[{0}])", at[2], own);
      code.store(y, at[0],
                 is_gradient_ ? "0"
                              : code.load(y, fmt::format("{} + {} * {}", at[1], original,
                                                         code.number(y.strides[0]))));
    });
    builder_.add(code);
  }

  Attention op_;
  bool is_packed_, is_gradient_, learns_term_;
  KernelBuilder& builder_;
  Shape scores_;
  int64_t heads_ = 0, samples_ = 1, group_ = 1, depth_ = 0, width_ = 0;
  std::vector<Member> members_;
};

}  // namespace

bool build_attention(const Node& node, KernelBuilder& builder) {
  const auto* gradient = node.op.as<AttentionGradient>();
  const auto* packed_gradient = node.op.as<PackedAttentionGradient>();
  const auto* packed = packed_gradient ? &packed_gradient->forward : node.op.as<PackedAttention>();
  const Attention* op = packed     ? &packed->dense
                        : gradient ? &gradient->forward
                                   : node.op.as<Attention>();
  if (!op || node.types[0].dtype != DType::f32) return false;
  if (build_flash_attention(node, builder)) return true;
  const bool is_gradient = gradient || packed_gradient;
  Problem(*op, packed, is_gradient, node.types.size() == 4, builder).add_launches();
  return true;
}

}  // namespace taut::cuda
