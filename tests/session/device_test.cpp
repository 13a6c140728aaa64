// Sessions on a back end that defers its work and hides its memory.

#include <cmath>

#include "backend/host_access.hpp"
#include "session/twins.hpp"
#include "support/files.hpp"
#include "taut/custom_op.hpp"

namespace taut {
namespace {

/// The square layer of a classifier of this width is larger than the staging buffer.
constexpr int64_t wide = 1100;
static_assert(wide * wide * 4 > staging_bytes);

std::vector<TrainerOptions> recipes() {
  std::vector<TrainerOptions> all(5, options_with(AdamW{.lr = 0.01}));
  all[1].optimizer = SGD{.lr = 0.1, .momentum = 0.9};
  all[2].accumulate = 4;
  all[3].clip_norm = 0.01;
  all[4].precision = Precision::f16;
  all[4].loss_scale = AutomaticLossScale{.initial = 128, .growth_interval = 2};
  return all;
}

TEST(Device, TrainsLikeTheCpu) {
  for (const TrainerOptions& options : recipes()) {
    for (const bool falls_back : {false, true}) {
      Twins twins(classifier(), options);
      twins.device->falls_back = falls_back;
      twins.train();
    }
  }
}

TEST(Device, WaitsOnceForAStep) {
  for (const int64_t micro_batches : {1, 4}) {
    TrainerOptions options = options_with(AdamW{});
    options.accumulate = micro_batches;
    options.clip_norm = 1;
    Twins twins(classifier(), options);
    twins.step(batch_of(8, 0));
    const int64_t before = twins.device->waits;
    twins.step(batch_of(8, 1));
    EXPECT_EQ(twins.device->waits - before, 1) << micro_batches << " micro-batches";
  }
}

TEST(Device, RefusesABadIndexAndChangesNothing) {
  for (const TrainerOptions& options : recipes()) {
    Twins twins(classifier(), options);
    twins.step(batch_of(8, 0));
    // A gather that ran on this index would crash.
    twins.expect_refused(with_last(batch_of(8, 1), "ids", int64_t{1} << 40),
                         "\"ids\" holds the index 1099511627776, which is out of range for 20");
    twins.expect_refused(with_last(batch_of(8, 1), "labels", classes),
                         "\"labels\" holds the label 5, which is out of range");
    twins.train();
  }
}

TEST(Device, RefusesALossThatIsNotFiniteAndChangesNothing) {
  const Model model = classifier(8, [](Builder& b, const std::string& x) {
    return b.op("Mul", {x, b.input("gain", DType::f32, {})});
  });
  const auto with_gain = [](float gain) {
    Tensors batch = batch_of(8, 0);
    batch["gain"] = Tensor({}, std::vector{gain});
    return batch;
  };
  Twins twins(model, options_with(AdamW{}));
  twins.step(with_gain(1));
  twins.expect_refused(with_gain(NAN), "the loss is NaN, so no weight was changed");
  twins.step(with_gain(2));
  EXPECT_TRUE(are_identical(weights_of(*twins.on_device), weights_of(*twins.on_cpu)));
}

TEST(Device, SkipsAStepWhoseGradientsOverflow) {
  TrainerOptions options = recipes().back();
  options.loss_scale = AutomaticLossScale{.initial = 1e15};
  Twins twins(classifier(), options);
  const Tensors before = weights_of(*twins.on_device);
  EXPECT_EQ(twins.step(batch_of(8, 0)).at("skipped").item(), 1);
  EXPECT_TRUE(are_identical(weights_of(*twins.on_device), before));
}

/// Returns a graph that applies the op to the tensor "h" of the graph around it.
onnx::Graph applying(const std::string& op) {
  return {.nodes = {{.op_type = op, .inputs = {"h"}, .outputs = {op}}}, .outputs = {{op}}};
}

TEST(Device, TrainsThroughBranchesAndLoopsThatTheDataDecides) {
  onnx::Model model = ModelAccess::proto(classifier(8, [](Builder& b, const std::string& x) {
    const std::string first = b.op("Gather", {"ids", b.constant(Tensor({}, Ints{0}))});
    b.op("Mod", {first, b.constant(Tensor({}, Ints{4}))}, {}, "trips");
    b.op("Less", {first, b.constant(Tensor({}, Ints{10}))}, {}, "is_low");
    return b.op("Loop", {"trips", "", x});
  }));
  const onnx::Node branch = {
      .op_type = "If",
      .inputs = {"is_low"},
      .outputs = {"next"},
      .attributes = {{"then_branch", applying("Sin")}, {"else_branch", applying("Sigmoid")}}};
  const onnx::Graph body = {
      .nodes = {branch}, .inputs = {{"i"}, {"on"}, {"h"}}, .outputs = {{"on"}, {"next"}}};
  std::ranges::find(model.graph.nodes, "Loop", &onnx::Node::op_type)->attributes = {{"body", body}};
  TrainerOptions options = options_with(AdamW{.lr = 0.01});
  options.max_trips = 2;
  Twins twins(ModelAccess::wrap(model), options);

  const auto starting_with = [](int64_t id) {
    Tensors batch = batch_of(8, 0);
    batch.at("ids").mutable_values<int64_t>()[0] = id;
    return batch;
  };
  for (const int64_t id : {0, 1, 2, 13, 14}) twins.step(starting_with(id));
  twins.expect_refused(starting_with(3), "a loop has not ended after 2 trips");
}

TEST(Device, RunsCustomOpsAndScalarCodeOnTheHost) {
  using namespace experimental;
  static bool refuses = false;
  const auto triple = [](const Tensor& x, const OutputBuffer& y) {
    std::ranges::transform(x.values<float>(), y.values<float>().begin(),
                           [](float v) { return 3 * v; });
  };
  static std::once_flag registered;
  std::call_once(
      registered, register_kernel, "test.Triple",
      CustomKernel{[](const std::vector<TensorSpec>& in, const Attributes&) { return in; },
                   [=](const KernelCall& call) {
                     require<InputError>(!refuses, "the kernel refuses");
                     triple(call.inputs[0], call.outputs[0]);
                   },
                   [=](const GradientCall& call) {
                     triple(call.output_gradients[0], call.input_gradients[0]);
                   }});
  const Model model = classifier(8, [](Builder& b, const std::string& x) {
    const std::string wider = b.op("Cast", {b.op("test.Triple", {x})}, {{"to", int64_t{11}}});
    return b.op("Cast", {b.op("Softmax", {wider})}, {{"to", int64_t{1}}});
  });
  Twins twins(model, options_with(AdamW{.lr = 0.01}));
  twins.device->falls_back = true;
  twins.train();
  refuses = true;
  twins.expect_refused(batch_of(8, 0), "the kernel refuses");
  // The check comes first, so the kernel must not even be called.
  twins.expect_refused(with_last(batch_of(8, 0), "ids", tokens), "\"ids\" holds the index 20");
  refuses = false;
  twins.train();
}

TEST(Device, NamesTheSampleThatAMicroBatchRefuses) {
  Builder b;
  const std::string x = b.input("x", DType::f32, {"batch", 6, 4});
  b.op("MatMul", {x, b.parameter("w", small_weights({4, 4}, 0))}, {}, "scores");
  b.output("scores", DType::f32, {"batch", 6, 4});
  TrainerOptions options = options_with(SGD{.lr = 0.1});
  options.loss =
      CTC{.log_probs = "scores", .input_lengths = "", .target_lengths = "", .batch_major = true};
  options.accumulate = 2;
  Twins twins(b.build(), options);
  const Tensors batch = {{"x", small_weights({4, 6, 4}, 1)},
                         {"targets", Tensor({4, 1}, Ints{1, 2, 3, 1})}};
  twins.step(batch);
  twins.expect_refused(with_last(batch, "targets", 4), "\"targets\" gives sample 3");
}

TEST(Device, OffloadsUnderABudgetInBoundedPieces) {
  const TempFolder folder;
  TrainerOptions options = options_with(SGD{.lr = 0.1, .momentum = 0.9});
  options.offload = folder.path();
  const Model model = classifier(wide, [](Builder& b, std::string x) {
    for (const std::string name : {"a", "bb", "ccc"})
      x = b.op("Tanh", {b.op("MatMul", {x, b.parameter(name, small_weights({wide, wide}, 7))})});
    return x;
  });
  options.memory =
      (30 << 20) +
      Stepper::open(model, options)->plan(Purpose::train, batch_of(8, 0), 1).overhead_bytes;
  Twins twins(model, options);
  twins.step(batch_of(8, 0));
  EXPECT_GT(twins.plan.offloaded_bytes, staging_bytes);
  twins.expect_refused(with_last(batch_of(8, 0), "labels", -1), "holds the label -1");
  // Reading a weight has downloaded it whole, straight into the result.
  twins.device->largest_transfer = 0;
  twins.step(batch_of(8, 1));
  EXPECT_LE(twins.device->largest_transfer, staging_bytes);
  EXPECT_TRUE(are_identical(weights_of(*twins.on_device), weights_of(*twins.on_cpu)));
}

TEST(Device, SavesInBoundedPiecesAndResumes) {
  const TempFolder folder;
  const TrainerOptions options = options_with(AdamW{.lr = 0.01});
  Twins twins(classifier(wide), options);
  twins.step(batch_of(8, 0));
  twins.on_device->save(folder / "device.onnx");
  twins.on_device->export_model(folder / "device_export.onnx");
  twins.on_cpu->export_model(folder / "cpu_export.onnx");
  EXPECT_TRUE(read_file(folder / "device_export.onnx") == read_file(folder / "cpu_export.onnx"));

  twins.on_device = Stepper::open(Model(folder / "device.onnx"), options, twins.device);
  twins.step(batch_of(8, 1));
  EXPECT_EQ(twins.device->largest_transfer, staging_bytes);
  EXPECT_TRUE(are_identical(weights_of(*twins.on_device), weights_of(*twins.on_cpu)));
}

TEST(Device, SetsAndLoadsWeights) {
  const TempFolder folder;
  Twins twins(classifier(), options_with(SGD{.lr = 0.1}));
  twins.train();
  const std::vector<std::string> names = twins.on_device->weight_names();
  twins.on_device->save_weights(folder / "weights.safetensors", names);
  const Tensor other = small_weights({8, 8}, 99);
  twins.on_device->set_weight("square", other);
  EXPECT_TRUE(identical(twins.on_device->weight("square"), other));
  twins.on_device->load_weights(folder / "weights.safetensors", names, Match::exact);
  twins.train();
}

TEST(Device, ProfilesKernelsAndNotTheirLaunches) {
  TrainerOptions options = options_with(SGD{});
  options.profile = true;
  Twins twins(classifier(), options);
  twins.step(batch_of(8, 0));
  EXPECT_EQ(std::ssize(twins.on_device->profile().last_run), twins.plan.steps);
  EXPECT_EQ(twins.device->waits, twins.plan.steps);
}

TEST(Device, PredictsWithFoldedAndPackedWeights) {
  const Model model = classifier(256, [](Builder& b, const std::string& x) {
    return b.op("MatMul", {x, b.op("Neg", {b.parameter("folded", small_weights({256, 256}, 1))})});
  });
  const auto predict = [&](const std::shared_ptr<Backend>& backend) {
    Session session(model, {}, {.threads = 1, .backend = backend}, {});
    Job job = session.make_job(Precision::f32, {}, {});
    job.fixes_weights = true;
    job.outputs = {"logits"};
    return session.run(job, {{"ids", batch_of(64, 0).at("ids")}}, {});
  };
  const auto device = std::make_shared<DeferredBackend>();
  EXPECT_TRUE(are_identical(predict(device), predict(nullptr)));
  EXPECT_GE(device->packed_launches, 2);
}

}  // namespace
}  // namespace taut
