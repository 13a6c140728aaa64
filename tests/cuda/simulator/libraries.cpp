#include "cuda/simulator/libraries.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>

#include "base/elements.hpp"
#include "base/strides.hpp"

namespace taut::cuda {
namespace {

using Reals = std::vector<double>;

Reals read(DType dtype, std::byte* from, int64_t count) {
  require<Error>(std::bit_cast<int64_t>(from) % dnn_alignment == 0,
                 "cuDNN has got a misaligned tensor");
  Reals values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = Elements(dtype, from).real(i);
  return values;
}

void write(const Reals& values, DType dtype, std::byte* to) {
  require<Error>(std::bit_cast<int64_t>(to) % dnn_alignment == 0,
                 "cuDNN has got a misaligned tensor");
  for (int64_t i = 0; i < std::ssize(values); ++i)
    MutableElements(dtype, to).set_real(i, values[i]);
}

/// Returns the row-major index of the input's position under this tap, or -1 in the padding.
int64_t position_under(const Convolution& problem, int64_t output, int64_t tap) {
  int64_t position = 0, step = 1;
  for (auto axis = std::ssize(problem.x) - 1; axis >= 2; --axis) {
    const int64_t at = output % problem.y[axis] * problem.strides[axis - 2] +
                       tap % problem.w[axis] * problem.dilations[axis - 2] -
                       problem.pads_before[axis - 2];
    if (at < 0 || at >= problem.x[axis]) return -1;
    position += at * step, step *= problem.x[axis];
    output /= problem.y[axis], tap /= problem.w[axis];
  }
  return position;
}

double dot(const double* a, const double* b, int64_t count) {
  return std::inner_product(a, a + count, b, 0.0);
}

void add_scaled(double* to, double factor, const double* x, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] += factor * x[i];
}

}  // namespace

void compute(const Gemm& problem, Pointers tensors) {
  const auto offset = [](const Gemm::Matrix& x, int64_t matrix, int64_t row, int64_t column) {
    return matrix * x.batch_stride +
           (x.is_transposed ? column + row * x.leading : row + column * x.leading);
  };
  const Elements a(problem.dtype, tensors[0]), b(problem.dtype, tensors[1]);
  const MutableElements c(problem.dtype == DType::f64 ? DType::f64 : DType::f32, tensors[2]);
  for (int64_t at = 0; at < problem.batch * problem.m * problem.n; ++at) {
    const int64_t i = at % problem.m, j = at / problem.m % problem.n,
                  matrix = at / problem.m / problem.n;
    double sum = problem.accumulates ? c.real(offset(problem.c, matrix, i, j)) : 0;
    for (int64_t k = 0; k < problem.k; ++k)
      sum += a.real(offset(problem.a, matrix, i, k)) * b.real(offset(problem.b, matrix, k, j));
    c.set_real(offset(problem.c, matrix, i, j), sum);
  }
}

void compute(const Convolution& problem, Pointers tensors) {
  const auto result = static_cast<size_t>(problem.result);
  const std::array shapes = {problem.x, problem.w, problem.y};
  std::array<Reals, 3> values;
  Ints positions;
  for (size_t i = 0; i < 3; ++i) {
    const int64_t count = element_count(shapes[i]);
    values[i] = i == result ? Reals(count) : read(problem.dtype, tensors[i], count);
    positions.push_back(count / shapes[i][0] / shapes[i][1]);
  }
  const int64_t inputs = problem.w[1], filters = problem.w[0],
                in_group = filters / (problem.x[1] / inputs);
  for (int64_t y = 0; y < std::ssize(values[2]); ++y) {
    const int64_t filter = y % filters, output = y / filters % positions[2],
                  sample = y / filters / positions[2];
    for (int64_t tap = 0; tap < positions[1]; ++tap) {
      const int64_t position = position_under(problem, output, tap);
      for (int64_t j = 0; position >= 0 && j < inputs; ++j) {
        const std::array at = {
            (sample * positions[0] + position) * problem.x[1] + filter / in_group * inputs + j,
            (filter * positions[1] + tap) * inputs + j, y};
        const size_t a = (result + 1) % 3, b = (result + 2) % 3;
        values[result][at[result]] += values[a][at[a]] * values[b][at[b]];
      }
    }
  }
  write(values[result], DType::f32, tensors[result]);
}

void compute(const FlashAttention& problem, Pointers tensors) {
  const int64_t queries = problem.q[2], keys = problem.k[2], depth = problem.q[3],
                width = problem.v[3];
  const int64_t rows = element_count(problem.q) / depth, group = problem.q[1] / problem.k[1];
  const bool is_backward = problem.pass == FlashAttention::Pass::backward;
  const auto given = [&](size_t place, int64_t count, DType dtype = DType::bf16) {
    return place < 3 || is_backward ? read(dtype, tensors[place], count) : Reals(count);
  };
  const Reals q = given(0, rows * depth), k = given(1, element_count(problem.k)),
              v = given(2, element_count(problem.v)), dy = given(5, rows * width);
  Reals y = given(3, rows * width), log_sums = given(4, rows, DType::f32), dq(q.size()),
        dk(k.size()), dv(v.size());
  for (int64_t i = 0; i < rows; ++i) {
    const int64_t first = i / queries / group * keys,
                  end = first + (problem.is_causal ? i % queries + 1 : keys);
    const auto score = [&](int64_t j) {
      return problem.scale * dot(&q[i * depth], &k[j * depth], depth);
    };
    if (!is_backward) {
      double sum = 0;
      for (int64_t j = first; j < end; ++j) sum += std::exp(score(j));
      log_sums[i] = std::log(sum);
    }
    for (int64_t j = first; j < end; ++j) {
      const double weight = std::exp(score(j) - log_sums[i]), *own = &dy[i * width];
      if (!is_backward) add_scaled(&y[i * width], weight, &v[j * width], width);
      const double slope = problem.scale * weight *
                           (dot(own, &v[j * width], width) - dot(own, &y[i * width], width));
      add_scaled(&dq[i * depth], slope, &k[j * depth], depth);
      add_scaled(&dk[j * depth], slope, &q[i * depth], depth);
      add_scaled(&dv[j * width], weight, own, width);
    }
  }
  if (is_backward) {
    write(dq, DType::bf16, tensors[6]), write(dk, DType::bf16, tensors[7]),
        write(dv, DType::bf16, tensors[8]);
    return;
  }
  write(y, DType::bf16, tensors[3]);
  if (problem.pass == FlashAttention::Pass::forward_that_keeps)
    write(log_sums, DType::f32, tensors[4]);
}

}  // namespace taut::cuda
