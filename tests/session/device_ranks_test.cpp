// Ranks on a back end that defers its work and hides its memory. CTest runs these under mpiexec.

#include "backend/host_access.hpp"
#include "session/twins.hpp"
#include "support/files.hpp"
#include "taut/world.hpp"

namespace taut {
namespace {

class DeviceOnRanks : public testing::Test {
 protected:
  void SetUp() override {
    if (world().size != 2) GTEST_SKIP() << "it needs two ranks";
  }

  /// Trains, refuses a step that is wrong on one rank, and saves.
  static void expect_like_the_cpu(const TrainerOptions& options) {
    // The square layer is larger than the staging buffer.
    Twins twins(classifier(1100), options);
    const int rank = world().rank, seed = options.pipeline_stages == 1 ? 10 * rank : 0;
    twins.step(batch_of(8, seed));
    const TempFolder folder;
    twins.on_device->save(folder / "device.onnx");
    twins.on_cpu->save(folder / "cpu.onnx");
    EXPECT_LE(twins.device->largest_transfer, staging_bytes);
    if (rank == 0) {
      EXPECT_TRUE(are_identical(initializers_in(folder / "device.onnx"),
                                initializers_in(folder / "cpu.onnx")));
    }

    // All stages of a pipeline get one batch, of which only the last reads the labels.
    const bool is_wrong = rank == 1 || options.pipeline_stages > 1;
    twins.expect_refused(with_last(batch_of(8, seed), "labels", is_wrong ? classes : 0),
                         "\"labels\" holds the label 5");
    twins.train(seed);
  }

  static Tensors initializers_in(const std::string& path) {
    Tensors values;
    for (const onnx::Initializer& each : onnx::read_model(path).graph.initializers)
      values[each.name] = each.tensor();
    return values;
  }

  TrainerOptions options = options_with(AdamW{.lr = 0.01});
};

TEST_F(DeviceOnRanks, ReplicasSumTheirGradients) {
  options.distributed = true;
  options.clip_norm = 1;
  expect_like_the_cpu(options);
}

TEST_F(DeviceOnRanks, ReplicasShardTheOptimizer) {
  options.shard_optimizer = true;
  expect_like_the_cpu(options);
}

TEST_F(DeviceOnRanks, StagesOfAPipelineExchangeTensors) {
  options.pipeline_stages = 2;
  options.accumulate = 4;
  expect_like_the_cpu(options);
}

}  // namespace
}  // namespace taut
