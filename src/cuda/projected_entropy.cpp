// The logits of a chunk of rows go to the scratch, where their gradients then take their place.

#include "ops/projected_entropy.hpp"

#include <algorithm>

#include "cuda/kernels.hpp"

namespace taut::cuda {
namespace {

constexpr int64_t most_logit_bytes = 128 << 20, least_chunk = 16;

/// Returns a matrix in the scratch whose rows start where the tensor cores want them.
Array padded_matrix(KernelBuilder& builder, DType dtype, int64_t rows, int64_t columns) {
  return builder.scratch(dtype, {rows, round_up(columns, 8)}).slice(1, 0, columns);
}

/// The operands that all forms have, and the logits of the chunk at hand.
class Projection {
 public:
  Projection(KernelBuilder& builder, bool rounds, int64_t chunk)
      : x(matrix_operand(builder, 0)),
        w(matrix_operand(builder, 1)),
        bias(builder.operand(2)),
        labels(builder.operand(3)),
        builder_(builder) {
    const int64_t row_bytes = std::max<int64_t>(w.shape[1], 1) * size_of(x.dtype);
    const int64_t fitting = std::min(builder.setting().scratch_limit, most_logit_bytes) / row_bytes;
    const int64_t most = std::max(fitting / least_chunk, int64_t{1}) * least_chunk;
    chunk_ = std::clamp<int64_t>(x.shape[0], 1, chunk > 0 ? std::min(chunk, most) : most);
    all_logits_ = padded_matrix(builder, x.dtype, chunk_, w.shape[1]);
    if (rounds) x = rounded(x), w = rounded(w);
  }

  /// Calls visit() for each chunk, after the product that makes its logits.
  void for_each_chunk(const std::function<void()>& visit) {
    do {
      count_ = std::min(chunk_, x.shape[0] - first);
      logits = all_logits_.slice(0, 0, count_);
      add_product(builder_, rows_of(x), w, logits);
      visit();
    } while ((first += chunk_) < x.shape[0]);
  }

  Array rows_of(const Array& all) const { return all.slice(0, first, count_); }
  /// Returns a matrix with room for a chunk's rows.
  Array chunk_of(DType dtype, int64_t columns) {
    return padded_matrix(builder_, dtype, chunk_, columns);
  }

  Array x, w, bias, labels, logits;
  int64_t first = 0;

 private:
  Array rounded(const Array& matrix) {
    const bool is_transposed = matrix.strides[0] == 1;
    const Array from = is_transposed ? matrix.transposed() : matrix;
    const Array to = padded_matrix(builder_, DType::bf16, from.shape[0], from.shape[1]);
    builder_.copy(from, to);
    return is_transposed ? to.transposed() : to;
  }

  KernelBuilder& builder_;
  Array all_logits_;
  int64_t chunk_ = 1, count_ = 0;
};

/// A kernel with a team for each row of a chunk. Its offsets are the logit's, the row and the
/// class.
class RowKernel {
 public:
  RowKernel(std::string_view name, const Projection& projection)
      : code(name),
        lines(code, projection.logits.shape, {1}, {projection.logits.strides, {1, 0}, {0, 1}}),
        projection_(projection) {
    label = code.let("{}", of_row(projection.labels));
    const Text is_class =
        code.let("0 <= {0} && {0} < {1}", label, code.number(projection.w.shape[1]));
    score = code.let("{} ? {} : 0", is_class, logit({lines.line()[0] + " + " + label, "", label}));
    total = lines.total(fmt::format("LogSumExp<{}>", projection.logits.dtype),
                        [&](const Texts& at) { return logit(at); });
  }

  Text of_class(const Array& vector, const Texts& at) {
    return code.load(vector, at[2] + " * " + code.number(vector.strides[0]));
  }
  Text of_row(const Array& vector) {
    return code.load(projection_.rows_of(vector), code.offset({lines.line()[1]}, vector.strides));
  }
  Text logit(const Texts& at) {
    return fmt::format("({} + {})", code.load(projection_.logits, at[0]),
                       of_class(projection_.bias, at));
  }
  Text loss() { return fmt::format("({0}.largest - {1}) + log1p({0}.rest)", total, score); }
  Text weighted_sum(const Array& class_weights) {
    return lines.total("Sums<f64>", [&](const Texts& at) {
      return logit(at) + " * " + of_class(class_weights, at);
    }) + ".value()";
  }
  void store(const Array& vector, const Text& value) {
    lines.once([&] {
      code.store(projection_.rows_of(vector), code.offset({lines.line()[1]}, vector.strides),
                 value);
    });
  }

  Code code;
  Lines lines;
  Text label, score, total;

 private:
  const Projection& projection_;
};

void build_forward(const Node& node, bool rounds, KernelBuilder& builder) {
  Projection projection(builder, rounds, 0);
  projection.for_each_chunk([&] {
    RowKernel rows(node.op.name(), projection);
    if (node.types.size() == 1) {
      rows.store(builder.result(), rows.loss());
      return builder.add(rows.code);
    }
    const Text best =
        rows.lines.total(fmt::format("FirstLargest<{}>", projection.logits.dtype),
                         [&](const Texts& at) { return rows.logit(at) + ", " + at[2]; });
    Texts results = {rows.total + ".value()", rows.score, rows.total + ".largest",
                     best + ".value()"};
    if (node.types.size() == 5) results.push_back(rows.weighted_sum(builder.operand(4)));
    for (size_t i = 0; i < results.size(); ++i) rows.store(builder.result(i), results[i]);
    builder.add(rows.code);
  });
}

/// Writes a chunk's losses, and the gradients of its logits.
void add_logit_gradients(const Projection& projection, const Array& dlogits,
                         KernelBuilder& builder) {
  const Array seeds = builder.operand(4), losses = builder.result(0);
  const bool is_summary = seeds.rank() == 2, has_class_weights = is_summary && seeds.shape[0] == 3;
  RowKernel rows(ProjectedEntropyGradient::name, projection);
  Code& code = rows.code;
  if (is_summary) {
    rows.store(losses.pick(0), rows.total + ".value()"),
        rows.store(losses.pick(1), "-" + rows.score);
    if (has_class_weights) rows.store(losses.pick(2), rows.weighted_sum(builder.operand(5)));
  } else {
    rows.store(losses, rows.loss());
  }
  const auto seed = [&](int row) {
    return code.let("{}", rows.of_row(is_summary ? seeds.pick(row) : seeds));
  };
  const Text spread = seed(0), pull = seed(1), of_weights = has_class_weights ? seed(2) : "";
  rows.lines.for_each([&](const Texts& at) {
    Text value = fmt::format("({0} == 0 ? 0 : {1}.share_of({2}) * {0}) - ({3} == {4} ? {5} : 0)",
                             spread, rows.total, rows.logit(at), at[2], rows.label, pull);
    if (has_class_weights)
      value += fmt::format(" + {} * {}", of_weights, rows.of_class(builder.operand(5), at));
    code.store(dlogits, at[0], value);
  });
  builder.add(code);
}

void add_bias_gradient(const Array& dlogits, const Array& dbias, bool accumulates,
                       KernelBuilder& builder) {
  const auto term = [&](Code& code, const Texts& at) { return code.load(dlogits, at[0]); };
  const auto finish = [&](Code& code, const Text& total, const Texts& at) {
    code.store(dbias, at[1],
               total + ".value()" + (accumulates ? " + " + code.load(dbias, at[1]) : ""));
  };
  reduce(builder, dlogits.shape, {0}, {dlogits.strides, {0, 1}},
         {"bias_gradient", "Sums<f64>", term, finish});
}

/// Writes to = factor * from, where a factor of 0 gives zeros whatever `from` holds. In place, it
/// only writes those zeros.
void add_scaling(const Array& from, const Array& factor, const std::optional<Array>& to,
                 KernelBuilder& builder) {
  Code code("scale");
  const Text own = code.let("{}", code.load(factor, "0"));
  if (!to) code.line("if ({} != 0) return;", own);
  const Array& target = to ? *to : from;
  for_each_element(
      code, from.shape, {from}, {target.strides}, [&](const Texts& x, const Texts& at) {
        code.store(target, at[0], code.let("{0} == 0 ? 0 : {0} * wide({1})", own, x[0]));
      });
  builder.add(code);
}

void build_gradient(const ProjectedEntropyGradient& op, size_t operands, KernelBuilder& builder) {
  Projection projection(builder, op.rounds, op.chunk);
  const Array &x = projection.x, &w = projection.w;
  const bool has_total = operands > 6;
  const Array narrow = op.rounds ? projection.chunk_of(DType::bf16, w.shape[1]) : Array();
  const Array scaled = has_total ? projection.chunk_of(x.dtype, x.shape[1]) : Array();
  const Array dw = op.with_weights
                       ? builder.result_like(3, builder.operand(has_total ? operands - 2 : 1))
                       : Array();
  if (has_total) {
    builder.copy(builder.operand(operands - 2), dw);
    builder.kernel.in_place = {{3, operands - 2}};
  }
  projection.for_each_chunk([&] {
    const int64_t count = projection.logits.shape[0];
    const Array dlogits = op.rounds ? narrow.slice(0, 0, count) : projection.logits;
    add_logit_gradients(projection, dlogits, builder);
    add_product(builder, dlogits, w.transposed(), projection.rows_of(builder.result(1)));
    add_bias_gradient(dlogits, builder.result(2), projection.first > 0, builder);
    if (!op.with_weights) return;
    const Array rows = has_total ? scaled.slice(0, 0, count) : projection.rows_of(x);
    if (has_total) {
      add_scaling(projection.rows_of(x), builder.operand(operands - 1), rows, builder);
      add_scaling(dlogits, builder.operand(operands - 1), std::nullopt, builder);
    }
    add_product(builder, rows.transposed(), dlogits, dw, has_total || projection.first > 0);
  });
}

}  // namespace

bool build_projected_entropy(const Node& node, KernelBuilder& builder) {
  if (const auto* op = node.op.as<ProjectedEntropy>())
    return build_forward(node, op->rounds, builder), true;
  if (const auto* op = node.op.as<ProjectedSummary>())
    return build_forward(node, op->rounds, builder), true;
  const auto* op = node.op.as<ProjectedEntropyGradient>();
  if (op) build_gradient(*op, node.operands.size(), builder);
  return op != nullptr;
}

}  // namespace taut::cuda
