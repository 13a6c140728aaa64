#pragma once

#include "data/inputs.hpp"
#include "session/stepper.hpp"
#include "support/deferred_backend.hpp"
#include "support/errors.hpp"
#include "support/graphs.hpp"

namespace taut {

inline constexpr int64_t tokens = 20, classes = 5;

inline Tensor small_weights(const Shape& shape, uint32_t seed) {
  std::mt19937 random(seed);
  Tensor weights = random_tensor({DType::f32, shape}, random);
  for (float& x : weights.mutable_values<float>()) x /= 16;
  return weights;
}

/// Makes "logits" of "ids" by an embedding and three layers. `middle` adds what follows the first.
inline Model classifier(int64_t width = 8,
                        const std::function<std::string(Builder&, std::string)>& middle = {}) {
  Builder b;
  const auto layer = [&](const std::string& x, const std::string& name, const Shape& shape) {
    return b.op("MatMul", {x, b.parameter(name, small_weights(shape, name.size()))});
  };
  std::string x = b.op("Gather", {b.parameter("table", small_weights({tokens, 8}, 0)),
                                  b.input("ids", DType::i64, {"batch"})});
  x = b.op("Tanh", {layer(x, "in", {8, width})});
  if (middle) x = middle(b, x);
  x = b.op("Tanh", {layer(x, "square", {width, width})});
  b.output(b.op("Identity", {layer(x, "out", {width, classes})}, {}, "logits"), DType::f32,
           {"batch", classes});
  return b.build();
}

inline Tensors batch_of(int64_t samples, uint32_t seed) {
  std::mt19937 random(seed);
  Ints ids, labels;
  for (int64_t i = 0; i < samples; ++i) {
    ids.push_back(random_below(tokens, random));
    labels.push_back(ids.back() % classes);
  }
  return {{"ids", Tensor({samples}, ids)}, {"labels", Tensor({samples}, labels)}};
}

inline Tensors with_last(Tensors batch, const std::string& name, int64_t value) {
  batch.at(name).mutable_values<int64_t>().back() = value;
  return batch;
}

inline TrainerOptions options_with(const Optimizer& optimizer) {
  return {.loss = CrossEntropy{"logits"},
          .optimizer = optimizer,
          .threads = 1,
          .on_warning = [](const std::string&) {}};
}

inline Tensors weights_of(const Stepper& stepper) {
  Tensors weights;
  for (const std::string& name : stepper.weight_names()) weights[name] = stepper.weight(name);
  return weights;
}

inline testing::AssertionResult are_identical(const Tensors& actual, const Tensors& expected) {
  if (keys_of(actual) != keys_of(expected)) return testing::AssertionFailure() << "names differ";
  for (const auto& [name, value] : expected) {
    if (!identical(actual.at(name), value))
      return testing::AssertionFailure() << name << " differs";
  }
  return testing::AssertionSuccess();
}

/// One job, on the CPU back end and on the deferred one, which must agree in every bit.
struct Twins {
  Twins(const Model& model, const TrainerOptions& options)
      : on_cpu(Stepper::open(model, options)),
        on_device(Stepper::open(model, options, device)),
        micro_batches(options.accumulate) {}

  Tensors step(const Tensors& batch) {
    Tensors results = on_device->step(batch, {micro_batches, false, {}, &plan});
    EXPECT_TRUE(are_identical(results, on_cpu->step(batch, {micro_batches})));
    return results;
  }

  /// Makes three steps, which must change every weight, and an evaluation.
  void train(uint32_t seed = 0) {
    const Tensors before = weights_of(*on_cpu);
    for (uint32_t i = 0; i < 3; ++i) EXPECT_GT(step(batch_of(8, seed + i)).at("loss").item(), 0);
    const Tensors after = weights_of(*on_device), batch = batch_of(8, seed + 3);
    EXPECT_TRUE(are_identical(after, weights_of(*on_cpu)));
    for (const auto& [name, value] : before) EXPECT_FALSE(identical(value, after.at(name))) << name;
    EXPECT_TRUE(are_identical(on_device->evaluate(batch, micro_batches),
                              on_cpu->evaluate(batch, micro_batches)));
  }

  /// Only the device sees the batch, so any trace that it leaves shows in later steps.
  void expect_refused(const Tensors& batch, std::string_view message) const {
    EXPECT_ERROR(InputError, on_device->step(batch, {micro_batches}), message);
    EXPECT_TRUE(are_identical(weights_of(*on_device), weights_of(*on_cpu)));
  }

  std::shared_ptr<DeferredBackend> device = std::make_shared<DeferredBackend>();
  std::unique_ptr<Stepper> on_cpu, on_device;
  int64_t micro_batches;
  /// The plan of the device's last step.
  Plan plan;
};

}  // namespace taut
