// Inspects a model, and compiles it for inference and for training. Small programs are run too.

#include <algorithm>

#include "base/elements.hpp"
#include "fuzz/fuzzer.hpp"
#include "fuzz/mutator.hpp"
#include "taut/predictor.hpp"
#include "taut/trainer.hpp"

namespace taut {
namespace {

constexpr int64_t small_bytes = 1 << 20;

Shapes shapes_for(const Model& model) {
  Shapes shapes;
  for (const TensorInfo& input : model.inputs()) {
    Shape& shape = shapes[input.name];
    for (const Dim& dim : input.shape.value_or(std::vector<Dim>()))
      shape.push_back(std::holds_alternative<int64_t>(dim) ? std::get<int64_t>(dim) : 2);
  }
  return shapes;
}

Tensors batch_for(const Model& model, const Shapes& shapes) {
  Tensors batch;
  for (const TensorInfo& input : model.inputs()) {
    Tensor& tensor = batch[input.name] = Tensor(input.dtype, shapes.at(input.name));
    const MutableElements elements(tensor);
    for (int64_t i = 0; i < tensor.size(); ++i) elements.set_integer(i, (i + 1) % 3);
  }
  return batch;
}

/// The producer's version, which nothing else reads, chooses among the options.
template <class Options>
Options options_for(const Model& model) {
  const std::string& version = ModelAccess::proto(model).producer_version;
  const int choices = version.size() == 1 ? version[0] : 0;
  Options options = {.threads = choices & 1 ? 3 : 1, .max_trips = 4};
  options.memory = (64 << 20) + 64 * small_bytes;  // Even a plan may run a probe.
  options.on_warning = [](const std::string&) {};
  if (choices & 2) options.precision = Precision::bf16;
  if (choices & 4) options.mode = Mode::train;
  if (choices & 8) options.experimental.inline_calls = false;
  return options;
}

void compile_and_run(const Model& model) {
  // A model may ask for as many trips as it likes.
  const bool ends = !inspect(model).ops.contains("Loop");
  const auto is_small = [&](const Plan& plan) {
    return ends && plan.total_bytes - plan.overhead_bytes <= small_bytes &&
           plan.flops <= 16 * small_bytes;
  };

  const Shapes shapes = shapes_for(model);
  Predictor predictor(model, options_for<PredictorOptions>(model));
  const bool has_small_inputs = std::ranges::all_of(
      shapes, [](const auto& input) { return element_count(input.second) <= small_bytes / 8; });
  Tensors batch = has_small_inputs ? batch_for(model, shapes) : Tensors(), results;
  if (is_small(has_small_inputs && ends ? predictor.plan(batch) : predictor.plan(shapes)))
    results = predictor.run(batch);

  if (model.outputs().empty()) return;
  const std::string output = model.outputs()[0].name;
  auto options = options_for<TrainerOptions>(model);
  options.loss = MeanSquaredError{output, "target"};
  options.optimizer = SGD{};
  for (const TensorInfo& input : model.inputs()) {
    if (is_float(input.dtype)) options.fetch.push_back("Gradient___" + input.name);
  }
  Trainer trainer(model, options);
  if (!results.contains(output)) {
    trainer.plan(shapes);
    return;
  }
  batch["target"] = Tensor(DType::f32, results.at(output).shape());
  if (is_small(trainer.plan(batch))) trainer.step(batch);
}

}  // namespace

void fuzz(std::string_view bytes) {
  is_accepted([&] { compile_and_run(Model::from_bytes(std::string(bytes))); });
}

}  // namespace taut

// NOLINTNEXTLINE(readability-identifier-naming): the name is libFuzzer's.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  std::string bytes(reinterpret_cast<const char*>(data), size);
  taut::is_accepted([&] {
    taut::onnx::Model model = taut::onnx::parse_model(bytes);
    taut::mutate(model, seed);
    bytes = taut::onnx::serialize_model(model);
  });
  return bytes.size() <= room ? bytes.copy(reinterpret_cast<char*>(data), room) : size;
}
