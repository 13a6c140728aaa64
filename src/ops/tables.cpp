#include "ops/tables.hpp"

#include "formats/limits.hpp"
#include "ir/evaluation_limit.hpp"
#include "ops/constant.hpp"

namespace taut {
namespace {

constexpr int64_t max_table_size = int64_t{1} << 28;
// This is about the memory of a few nodes.
constexpr double bytes_per_part = 1024;

}  // namespace

int64_t table_size(const Shape& shape) {
  const int64_t size = element_count(shape);
  require<UnsupportedError>(size <= max_table_size,
                            "it needs a table of {} numbers, and the limit is {}", size,
                            max_table_size);
  EvaluationLimit::charge_bytes(static_cast<double>(size) * sizeof(double));
  return size;
}

int64_t part_count(int64_t count) {
  require<UnsupportedError>(count <= max_nodes,
                            "it would be compiled as {} parts, and the limit is {}", count,
                            max_nodes);
  EvaluationLimit::charge_bytes(static_cast<double>(count) * bytes_per_part);
  return count;
}

Value iota(Graph& graph, int64_t count, DType dtype) {
  return constant(graph, cast(Tensor({count}, indices_up_to(table_size({count}))), dtype));
}

}  // namespace taut
