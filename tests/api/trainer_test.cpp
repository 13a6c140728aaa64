#include <algorithm>
#include <cmath>
#include <utility>

#include "support/errors.hpp"
#include "support/files.hpp"
#include "support/graphs.hpp"
#include "taut/taut.hpp"

namespace taut {
namespace {

using Floats = std::vector<float>;
using Names = std::vector<std::string>;

Floats floats(const Tensor& tensor) {
  return {tensor.values<float>().begin(), tensor.values<float>().end()};
}

/// y = (x * fc.scale + fc.bias) * gain, which starts as 2x + 1.
Model line() {
  const Dim batch = "batch";
  Builder b;
  const std::string x = b.input("x", DType::f32, {batch, 1});
  b.op("Mul", {x, b.parameter("fc.scale", Tensor({1}, Floats{2}))}, {}, "scaled");
  b.op("Add", {"scaled", b.parameter("fc.bias", Tensor({1}, Floats{1}))}, {}, "shifted");
  b.op("Mul", {"shifted", b.parameter("gain", Tensor({1}, Floats{1}))}, {}, "y");
  b.output("y", DType::f32, {batch, 1});
  return b.build();
}

/// With targets of 0.
Tensors samples(const Floats& x) {
  const Shape shape = {std::ssize(x), 1};
  return {{"x", Tensor(shape, x)}, {"target", Tensor(DType::f32, shape)}};
}

const MeanSquaredError squared_error = {"y"};

/// Trains only the bias, whose gradient at x = 0 is twice itself, on batches of changing size: so
/// the programs must share the weight and the optimizer's state. `step` takes (weight, gradient).
void expect_steps(const Optimizer& optimizer, const std::function<double(double, double)>& step) {
  Trainer trainer(line(), {.loss = squared_error, .optimizer = optimizer, .train = {"fc.bias"}});
  double bias = 1;
  for (int i = 0; i < 6; ++i) {
    EXPECT_NEAR(trainer.step(samples(Floats(1 + i % 3, 0))).at("loss").item(), bias * bias, 1e-6);
    bias = step(bias, 2 * bias);
    EXPECT_NEAR(trainer.weight("fc.bias").item(), bias, 1e-6) << "step " << i;
  }
}

TEST(Optimizers, SgdFollowsItsFormula) {
  for (const SGD& sgd : {SGD{0.1}, SGD{0.1, 0, 0.5, 0.3}, SGD{0.1, 0.8}, SGD{0.1, 0.8, 0.4, 0.3},
                         SGD{0.1, 0.8, 0, 0.3, true}}) {
    std::optional<double> velocity;
    expect_steps(sgd, [&](double w, double g) {
      g += sgd.weight_decay * w;
      if (sgd.momentum == 0) return w - sgd.lr * g;
      velocity = velocity ? sgd.momentum * *velocity + (1 - sgd.dampening) * g : g;
      return w - sgd.lr * (sgd.nesterov ? g + sgd.momentum * *velocity : *velocity);
    });
  }
}

TEST(Optimizers, AdamAndAdamWFollowTheirFormulas) {
  constexpr double lr = 0.1, beta1 = 0.8, beta2 = 0.9, eps = 0.05, decay = 0.3;
  for (const bool decoupled : {false, true}) {
    const Optimizer optimizer = decoupled ? Optimizer(AdamW{lr, {beta1, beta2}, eps, decay})
                                          : Optimizer(Adam{lr, {beta1, beta2}, eps, decay});
    double m = 0, v = 0, t = 0;
    expect_steps(optimizer, [&](double w, double g) {
      decoupled ? w -= lr* decay* w : g += decay * w;
      m = beta1 * m + (1 - beta1) * g;
      v = beta2 * v + (1 - beta2) * g * g;
      ++t;
      return w -
             lr * m / (1 - std::pow(beta1, t)) / (std::sqrt(v / (1 - std::pow(beta2, t))) + eps);
    });
  }
}

TEST(Optimizers, RefuseArgumentsOutOfRange) {
  const auto with = [](const Optimizer& optimizer) { Trainer(line(), {squared_error, optimizer}); };
  EXPECT_ERROR(InputError, with(SGD{.lr = -1}), "lr must be 0 or more");
  EXPECT_ERROR(InputError, with(SGD{.nesterov = true}), "nesterov needs a momentum");
  EXPECT_ERROR(InputError, with(Adam{.betas = {0.9, 1}}), "below 1");
}

TEST(Trainer, FetchesTensorsAndGradientsFromBeforeTheUpdate) {
  const std::map<std::string, Floats> expected = {{"loss", {17}},
                                                  {"scaled", {2, 4}},
                                                  {"fc.scale", {2}},
                                                  {"Gradient___fc.scale", {13}},
                                                  {"Gradient___x", {6, 10}},
                                                  {"Gradient___shifted", {3, 5}},
                                                  {"Gradient___target", {-3, -5}}};
  TrainerOptions options = {squared_error, SGD{0.5}};
  for (const auto& entry : expected) options.fetch.push_back(entry.first);
  Trainer trainer(line(), options);
  const Tensors results = trainer.step(samples({1, 2}));
  EXPECT_EQ(trainer.weight("fc.scale").item(), 2 - 0.5 * 13);
  trainer.step(samples({3, 4}));
  EXPECT_EQ(results.size(), expected.size());
  for (const auto& [name, values] : expected) EXPECT_EQ(floats(results.at(name)), values) << name;

  EXPECT_ERROR(InputError, Trainer(line(), {.loss = squared_error, .fetch = {"Gradient___z"}}),
               "no tensor \"z\" to fetch");
}

TEST(Trainer, FetchesTheGradientOfATensorThatCouldBeFolded) {
  Builder b;
  b.op("Neg", {b.constant(Tensor({}, Floats{-1}))}, {}, "one");
  b.op("Mul", {"one", b.parameter("w", Tensor({1}, Floats{5}))}, {}, "loss");
  b.output("loss", DType::f32, {1});
  Trainer trainer(b.build(), {.fetch = {"Gradient___one"}});
  EXPECT_EQ(trainer.step({}).at("Gradient___one").item(), 5);
}

TEST(Trainer, ChoosesParametersByGlobs) {
  const auto chosen = [](const Names& train, const Names& freeze) {
    return Trainer(line(), {.loss = squared_error, .train = train, .freeze = freeze}).parameters();
  };
  EXPECT_EQ(chosen({}, {}), (Names{"fc.scale", "fc.bias", "gain"}));
  EXPECT_EQ(chosen({}, {"fc.*"}), Names{"gain"});
  EXPECT_EQ(chosen({"fc.*"}, {"*bias"}), Names{"fc.scale"});
  EXPECT_ERROR(InputError, chosen({"head.*"}, {}), "\"head.*\" matches none", "\"gain\"");

  Trainer trainer(line(), {.loss = squared_error, .freeze = {"fc.*"}});
  trainer.step(samples({1}));
  EXPECT_EQ(trainer.weight("fc.scale").item(), 2);
  EXPECT_LT(trainer.weight("gain").item(), 1);
}

TEST(Trainer, ARefusedStepLeavesNoTrace) {
  Trainer refused(line(), {squared_error}), spared(line(), {squared_error});
  for (const float x : {1.0F, -3.0F}) {
    EXPECT_ERROR(InputError, refused.step(samples({NAN})), "the loss is NaN");
    refused.step(samples({x}));
    spared.step(samples({x}));
  }
  for (const std::string& name : spared.parameters()) {
    EXPECT_EQ(refused.weight(name).item(), spared.weight(name).item()) << name;
  }
}

TEST(Trainer, EvaluatesWithoutTheIgnoredLabels) {
  Builder b;
  const std::string bias = b.parameter("bias", Tensor({2}, Floats{0, 0}));
  b.output(b.op("Add", {b.input("x", DType::f32, {4, 2}), bias}, {}, "logits"), DType::f32, {4, 2});
  Trainer trainer(b.build(), {CrossEntropy{"logits"}});
  const Tensors results = trainer.evaluate({{"x", Tensor({4, 2}, Floats{1, 0, 1, 0, 0, 1, 9, 0})},
                                            {"labels", Tensor({4}, Ints{0, 1, 1, -100})}});
  EXPECT_NEAR(results.at("loss").item(), std::log(1 + std::exp(1)) - 2.0 / 3, 1e-6);
  EXPECT_NEAR(results.at("accuracy").item(), 2.0 / 3, 1e-6);
  EXPECT_EQ(floats(trainer.weight("bias")), (Floats{0, 0}));
}

TEST(Trainer, NamesABudgetThatWorks) {
  const Tensors batch = samples({1, 2});
  const auto step = [&](int64_t memory) {
    Trainer(line(), {.loss = squared_error, .memory = memory}).step(batch);
  };
  const int64_t needed = Trainer(line(), {squared_error}).plan(Shapes{{"x", {2, 1}}}).total_bytes;
  EXPECT_NO_THROW(step(needed));
  try {
    step(needed - 1);
    ADD_FAILURE() << "the budget was not enforced";
  } catch (const BudgetError& error) {
    EXPECT_EQ(error.minimum_bytes(), needed);
  }
}

TEST(Trainer, ExportsItsCurrentWeights) {
  const TempFolder folder;
  Trainer trainer(line(), {.loss = squared_error, .optimizer = SGD{0.25}, .train = {"fc.bias"}});
  trainer.step(samples({0}));
  trainer.set_weight("gain", Tensor({1}, Floats{10}));
  trainer.export_model(folder / "tuned.onnx");
  EXPECT_EQ(floats(Predictor(folder / "tuned.onnx").run(samples({0, 1})).at("y")), (Floats{5, 25}));
  EXPECT_EQ(Trainer(folder / "tuned.onnx", {squared_error}).weight_names(), trainer.weight_names());
}

TEST(Trainer, TakesFromACheckpointWhatIsLeftAtItsDefault) {
  const TempFolder folder;
  const std::string path = folder / "run.onnx";
  const Tensors data = samples({1, 2, 3, 4});
  Trainer(line(), {.loss = squared_error, .optimizer = SGD{0.01}, .clip_norm = 1})
      .fit(data, {.batch_size = 1, .checkpoint = path});

  Trainer resumed(path, {.optimizer = SGD{0.02}});
  EXPECT_EQ(resumed.hyperparameters("gain").at("lr"), 0.02);
  EXPECT_TRUE(resumed.step(data).contains("gradient_norm"));
  resumed.fit(data);
  EXPECT_EQ(resumed.step_count(), 4 + 1 + 4);

  TrainerOptions unclipped = resumed_options(path);
  unclipped.clip_norm.reset();
  Trainer other(path, unclipped);
  EXPECT_EQ(other.hyperparameters("gain").at("lr"), 0.01);
  EXPECT_FALSE(other.step(data).contains("gradient_norm"));
}

TEST(Fit, WeighsAShortLastBatchByItsSize) {
  Trainer trainer(line(), {squared_error, SGD{0}});
  const Tensors data = samples({0, 0, 0, 0, 2});
  int64_t steps = 0;
  const std::vector<EpochReport> reports =
      trainer.fit(data, {.batch_size = 2,
                         .epochs = 2,
                         .shuffle = false,
                         .validation = data,
                         .on_step = [&](const Progress&) { ++steps; }});
  EXPECT_EQ(steps, 6);
  ASSERT_EQ(reports.size(), 2);
  EXPECT_DOUBLE_EQ(reports[1].loss, (4 + 25) / 5.0);
  EXPECT_EQ(reports[1].validation_loss, reports[1].loss);
}

TEST(Fit, ShufflesByTheSeedAndTheEpoch) {
  // Each sample has its own loss, which the running mean gives away.
  const auto losses_seen = [](uint64_t seed, bool shuffle) {
    Trainer trainer(line(), {.loss = squared_error, .optimizer = SGD{0}, .seed = seed});
    std::vector<Ints> epochs(2);
    double total = 0;
    const auto record = [&](const Progress& at) {
      const double before = std::exchange(total, at.loss * static_cast<double>(at.step));
      epochs[at.epoch - 1].push_back(std::lround(at.step == 1 ? total : total - before));
    };
    trainer.fit(samples({0, 1, 2, 3, 4, 5, 6}),
                {.batch_size = 1, .epochs = 2, .shuffle = shuffle, .on_step = record});
    return epochs;
  };
  const Ints in_order = {1, 9, 25, 49, 81, 121, 169};
  EXPECT_EQ(losses_seen(0, false), std::vector(2, in_order));
  const std::vector<Ints> shuffled = losses_seen(0, true);
  for (const Ints& epoch : shuffled) EXPECT_TRUE(std::ranges::is_permutation(epoch, in_order));
  EXPECT_NE(shuffled[0], shuffled[1]);
  EXPECT_EQ(losses_seen(0, true), shuffled);
  EXPECT_NE(losses_seen(1, true), shuffled);
}

TEST(Fit, DropsTheRemainderOfAFixedBatchWithAWarning) {
  Names warnings;
  const auto warn = [&](const std::string& text) { warnings.push_back(text); };
  Builder b;
  b.op("Softmax", {b.input("x", DType::f32, {2, 1})}, {{"axis", int64_t{0}}}, "shares");
  b.op("Mul", {"shares", b.parameter("gain", Tensor({1}, Floats{2}))}, {}, "y");
  b.output("y", DType::f32, {2, 1});
  Trainer trainer(b.build(), {.loss = squared_error, .optimizer = SGD{0}, .on_warning = warn});
  const Tensors data = samples({0, 0, 0, 0, 2});
  EXPECT_EQ(trainer.fit(data, {.shuffle = false})[0].loss, 1);
  ASSERT_EQ(warnings.size(), 1);
  EXPECT_NE(warnings[0].find("1 of the 5 training samples"), std::string::npos);
  EXPECT_ERROR(InputError, trainer.fit(data, {.batch_size = 3}), "must be 2, not 3");
}

TEST(Predictor, CompilesAgainWhenAnInputDecidesAShape) {
  Builder b;
  b.op("Reshape", {b.input("x", DType::f32, {6}), b.input("shape", DType::i64, {2})}, {}, "y");
  b.output("y", DType::f32, {"rows", "columns"});
  Predictor predictor(b.build());
  for (const Shape& shape : {Shape{2, 3}, Shape{6, 1}, Shape{2, 3}}) {
    const Tensors inputs = {{"x", Tensor(DType::f32, {6})}, {"shape", Tensor({2}, shape)}};
    EXPECT_EQ(predictor.run(inputs).at("y").shape(), shape);
  }
  EXPECT_ERROR(InputError, predictor.plan(Shapes{}), "\"shape\" decide a shape");
}

TEST(Predictor, ServesMoreShapesThanItCaches) {
  Predictor predictor(line(), {.fetch = {"scaled"}});
  for (int i = 0; i < 80; ++i) {
    const size_t size = i % 40;
    EXPECT_EQ(floats(predictor.run(samples(Floats(size, 3))).at("scaled")), Floats(size, 6));
  }
}

TEST(Sizes, AreReadAndWritten) {
  const std::pair<std::string_view, int64_t> sizes[] = {
      {"4096", 4096}, {"7 B", 7}, {"512MiB", 512 << 20}, {"1.5 GB", 1'500'000'000}, {"2k", 2048}};
  for (const auto& [text, bytes] : sizes) EXPECT_EQ(parse_bytes(text), bytes) << text;
  for (const char* text : {"", "MiB", "-1", "1 mile", "nan", "1e30"}) {
    EXPECT_ERROR(InputError, parse_bytes(text), "is not a size") << text;
  }
  EXPECT_EQ(format_bytes(1023), "1023 B");
  EXPECT_EQ(format_bytes(3 << 29), "1.50 GiB");
}

}  // namespace
}  // namespace taut
