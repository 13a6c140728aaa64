// Reads the same bytes as JSON lines and as a table, for a model that takes numbers, and loads what
// is accepted.

#include <stdexcept>

#include "data/rows/row.hpp"
#include "formats/onnx.hpp"
#include "fuzz/fuzzer.hpp"
#include "support/files.hpp"
#include "taut/samples.hpp"

namespace taut {
namespace {

/// Reading looks only at a model's declarations and at its last layer.
Model linear_model(int64_t scores) {
  onnx::Model model;
  model.graph.inputs = {onnx::value_info({"x", DType::f32, std::vector<Dim>{"batch", "features"}})};
  model.graph.outputs = {onnx::value_info({"y", DType::f32, std::vector<Dim>{"batch", scores}})};
  model.graph.nodes = {{.op_type = "MatMul", .inputs = {"x", "weight"}, .outputs = {"y"}}};
  return ModelAccess::wrap(std::move(model));
}

void read_for(const Model& model, const std::string& path) {
  const Samples samples = read_samples({path}, model, {.on_warning = [](const std::string&) {}});
  if (samples.data.load().size() != 2 || samples.data.size() == 0)
    throw std::logic_error("the samples lack their features or their labels");
}

}  // namespace

void fuzz(std::string_view bytes) {
  static const TempFolder folder;
  for (const char* name : {"rows.jsonl", "rows.csv"}) {
    const std::string path = folder.write(name, bytes);
    // This pass reaches the rows behind one that suits no model.
    is_accepted([&] { read_rows(path, [](const Row&) {}); });
    for (const int64_t scores : {1, 3}) is_accepted([&] { read_for(linear_model(scores), path); });
  }
}

}  // namespace taut
