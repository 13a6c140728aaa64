#include "cuda/nvidia/blas.hpp"

#include <algorithm>
#include <bit>

namespace taut::cuda {
namespace {

// The fastest kernels need addresses that are multiples of this.
constexpr uint32_t vector_bytes = 16;

void check(cublasStatus_t status) {
  require<Error>(status == CUBLAS_STATUS_SUCCESS, "cuBLASLt has failed: {}",
                 cublasLtGetStatusString(status));
}

cudaDataType type_for(DType dtype) {
  switch (dtype) {
    case DType::f16: return CUDA_R_16F;
    case DType::bf16: return CUDA_R_16BF;
    case DType::f64: return CUDA_R_64F;
    default: return CUDA_R_32F;
  }
}

/// Calls one of the library's functions that set an attribute.
void set(auto setter, const auto& object, auto attribute, auto value) {
  check(setter(object.get(), attribute, &value, sizeof value));
}

Owned<cublasLtMatrixLayout_t> layout_of(const Gemm::Matrix& x, cudaDataType type, int64_t batch,
                                        int64_t rows, int64_t columns) {
  if (x.is_transposed) std::swap(rows, columns);
  auto layout = create(cublasLtMatrixLayoutDestroy, [&](auto* out) {
    check(cublasLtMatrixLayoutCreate(out, type, rows, columns, x.leading));
  });
  set(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
      static_cast<int32_t>(batch));
  set(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
      x.batch_stride);
  return layout;
}

Owned<cublasLtMatmulDesc_t> operation_of(const Gemm& problem, cudaDataType sums) {
  const cublasComputeType_t compute = sums == CUDA_R_64F ? CUBLAS_COMPUTE_64F
                                      : problem.allows_tf32 && problem.dtype == DType::f32
                                          ? CUBLAS_COMPUTE_32F_FAST_TF32
                                          : CUBLAS_COMPUTE_32F;
  auto operation = create(cublasLtMatmulDescDestroy,
                          [&](auto* out) { check(cublasLtMatmulDescCreate(out, compute, sums)); });
  set(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_TRANSA,
      problem.a.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_TRANSB,
      problem.b.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  return operation;
}

/// A problem in the library's terms.
struct Product {
  Owned<cublasLtHandle_t> handle;
  Owned<cublasLtMatmulDesc_t> operation;
  Owned<cublasLtMatrixLayout_t> a, b, c;

  /// Returns the best method for addresses that are multiples of these numbers of bytes.
  std::optional<cublasLtMatmulHeuristicResult_t> choose(uint32_t of_operands, uint32_t of_result,
                                                        uint64_t limit) const {
    const auto wish = create(cublasLtMatmulPreferenceDestroy,
                             [](auto* out) { check(cublasLtMatmulPreferenceCreate(out)); });
    const auto setter = cublasLtMatmulPreferenceSetAttribute;
    set(setter, wish, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, limit);
    set(setter, wish, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, of_operands);
    set(setter, wish, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, of_operands);
    set(setter, wish, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, of_result);
    set(setter, wish, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, of_result);
    cublasLtMatmulHeuristicResult_t best = {};
    int count = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(handle.get(), operation.get(), a.get(), b.get(), c.get(),
                                       c.get(), wish.get(), 1, &best, &count);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status);
    return status == CUBLAS_STATUS_SUCCESS && count > 0 ? std::optional(best) : std::nullopt;
  }
};

}  // namespace

Blas::Blas(cudaStream_t stream)
    : stream_(stream),
      handle_(create(cublasLtDestroy, [](auto* out) { check(cublasLtCreate(out)); })) {}

std::optional<Routine> Blas::plan(const Gemm& problem, int64_t limit) const {
  const bool is_double = problem.dtype == DType::f64;
  const cudaDataType type = type_for(problem.dtype), sums = is_double ? CUDA_R_64F : CUDA_R_32F;
  const Product product = {handle_, operation_of(problem, sums),
                           layout_of(problem.a, type, problem.batch, problem.m, problem.k),
                           layout_of(problem.b, type, problem.batch, problem.k, problem.n),
                           layout_of(problem.c, sums, problem.batch, problem.m, problem.n)};
  // The addresses are not known yet, and a view may start at any element.
  const uint32_t sum_bytes = is_double ? 8 : 4;
  const auto any = product.choose(type == sums ? sum_bytes : 2, sum_bytes, limit);
  if (!any) return std::nullopt;
  const auto aligned = product.choose(vector_bytes, vector_bytes, limit).value_or(*any);
  const auto launch = [=, stream = stream_, accumulates = problem.accumulates](
                          std::span<std::byte* const> x, std::byte* workspace) {
    const auto is_aligned = [](std::byte* at) {
      return std::bit_cast<uintptr_t>(at) % vector_bytes == 0;
    };
    const auto& method = std::ranges::all_of(x, is_aligned) ? aligned : *any;
    static constexpr float singles[] = {0, 1};
    static constexpr double doubles[] = {0, 1};
    const auto factor = [&](int number) {
      return is_double ? static_cast<const void*>(doubles + number) : singles + number;
    };
    check(cublasLtMatmul(product.handle.get(), product.operation.get(), factor(1), x[0],
                         product.a.get(), x[1], product.b.get(), factor(accumulates), x[2],
                         product.c.get(), x[2], product.c.get(), &method.algo,
                         method.workspaceSize > 0 ? workspace : nullptr, method.workspaceSize,
                         stream));
  };
  return Routine{static_cast<int64_t>(std::max(any->workspaceSize, aligned.workspaceSize)), launch};
}

}  // namespace taut::cuda
