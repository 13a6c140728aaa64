// Programs on a back end that defers its work and hides its memory.

#include "backend/host_access.hpp"
#include "compile/assemble.hpp"
#include "ir/rewrite.hpp"
#include "ir/text.hpp"
#include "ops/diagnostics.hpp"
#include "runtime/programs.hpp"
#include "runtime/remote.hpp"
#include "support/deferred_backend.hpp"
#include "support/errors.hpp"
#include "support/graphs.hpp"
#include "support/random_graphs.hpp"
#include "support/runner.hpp"

namespace taut {
namespace {

class Deferred : public testing::Test {
 protected:
  Runner runner_for(const Graph& graph, const std::function<void(Kernel&)>& change = {}) const {
    return {graph, device, [&](Backend& backend) {
              Program program = assemble(copy_of(graph), backend);
              if (change) change_kernels(program, change);
              return program;
            }};
  }

  std::shared_ptr<DeferredBackend> device = std::make_shared<DeferredBackend>();
};
using DeferredDeathTest = Deferred;

Graph negation() { return graph_of(parse_types("f32[2]"), FORMULA(-x[0])); }

TEST_F(DeferredDeathTest, AHostKernelThatReadsDeviceMemoryItselfCrashes) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const std::vector<Tensor> inputs = parse_tensors("f32[2]{1,2}");
  EXPECT_TRUE(are_close(runner_for(negation()).run(inputs), parse_tensors("f32[2]{-1,-2}"), 0));
  EXPECT_DEATH(runner_for(negation(), [](Kernel& own) { own.runs_on_host = true; }).run(inputs),
               "");
}

TEST_F(Deferred, NothingHappensBeforeASynchronisation) {
  const DeviceMemory memory = device->allocate(8);
  device->fill(memory.get(), 8, 7);
  int64_t before = -1, after = -1;
  device->download(memory.get(), &before, 8);
  device->synchronize();
  device->download(memory.get(), &after, 8);
  EXPECT_EQ(before, 0);
  EXPECT_EQ(after, 7);
}

TEST_F(Deferred, RowsMoveToAndFromAFileInBoundedPieces) {
  constexpr int64_t row = staging_bytes + 100, gap = 7;
  std::string bytes(2 * row, '\0'), back = bytes;
  std::generate(bytes.begin(), bytes.end(), std::minstd_rand());
  const DeviceMemory from = device->allocate(2 * row), to = device->allocate(2 * row);
  upload_in_pieces(*device, bytes, from.get());
  const OffloadSpace space(*device, File::temporary_folder());
  const File& file = space.file();
  const Remote remote = {.space = &space, .offset = 3, .rows = 2, .row_stride = row + gap};
  remote.move(*device, from.get(), 2 * row, true);
  remote.move(*device, to.get(), 2 * row, false);
  EXPECT_EQ(device->largest_transfer, staging_bytes);
  EXPECT_TRUE(file.head(file.size()).substr(3 + row + gap) == bytes.substr(row));
  device->download(to.get(), back.data(), 2 * row);
  EXPECT_TRUE(back == bytes);
}

TEST_F(Deferred, PinnedMemoryTakesATransferAcrossItsWindowsWithoutStaging) {
  constexpr int64_t size = 2 * staging_bytes, offset = 5;
  std::string bytes(size, '\0'), back = bytes;
  std::generate(bytes.begin(), bytes.end(), std::minstd_rand());
  const DeviceMemory from = device->allocate(size), to = device->allocate(size);
  upload_in_pieces(*device, bytes, from.get());
  OffloadSpace space(*device, std::nullopt);
  for (const int64_t end : {int64_t{100}, int64_t{50}, int64_t{70'000}, offset + size})
    space.reserve(end);
  space.move(offset, from.get(), size, true);
  space.move(offset, to.get(), size, false);
  EXPECT_GT(device->largest_transfer, staging_bytes);
  EXPECT_TRUE(space.file().head(offset + size).substr(offset) == bytes);
  device->download(to.get(), back.data(), size);
  EXPECT_TRUE(back == bytes);
}

TEST_F(Deferred, RandomCallsBranchesAndLoopsMatchTheReference) {
  for (uint32_t seed = 0; seed < 40; ++seed) {
    device->falls_back = seed % 2 == 0;
    const Graph graph = random_graph(seed, 3);
    const std::vector<Tensor> inputs = random_inputs(graph, seed);
    ASSERT_TRUE(are_close(runner_for(graph).run(inputs), outputs_and_state(graph, inputs), 2e-5))
        << print(graph);
  }
}

TEST_F(Deferred, AChecksMessageIsThatOfTheReference) {
  const std::vector<std::pair<std::string, Formula>> cases = {
      {"i8[3]{1,-5,9}", FORMULA(check_index(x[0], 4))},
      {"u16[2]{3,65535}", FORMULA(check_index(x[0], 4))},
      {"i32[2]{0,-1}", FORMULA(check_labels(x[0], 4, "labels"))},
      {"i64[2]{4,5000000000}", FORMULA(check_range(x[0], 4, "length"))},
      {"f32[3]{1,-inf,nan}", FORMULA(check_finite(x[0], "the loss"))},
      {"f16[2]{nan,inf}", FORMULA(check_finite(x[0], "the loss"))},
      {"bool[]{1}", FORMULA(emit(Abort{"a node"}, x[0]))}};
  for (const auto& [text, formula] : cases) {
    const std::vector<Tensor> inputs = parse_tensors(text);
    const Graph graph = graph_of({type_of(inputs[0])}, formula);
    std::string expected;
    try {
      outputs_and_state(graph, inputs);
    } catch (const InputError& error) {
      expected = error.what();
    }
    ASSERT_NE(expected, "") << text;
    Runner runner = runner_for(graph, [](Kernel& own) { EXPECT_FALSE(own.runs_on_host); });
    EXPECT_ERROR(InputError, runner.run(inputs), expected);
  }
}

/// Adds up table[first + i] for so many trips, which may be more than its limit allows.
Graph counted_loop(int64_t trips, int64_t limit) {
  return parse(fmt::format(R"(
    graph(%first: i64[], %table: f32[2000]) {{
      %trips = constant value=i64[]{{{}}} : i64[]
      %on = constant value=bool[]{{1}} : bool[]
      %zero = constant value=f32[]{{0}} : f32[]
      %y = loop %trips, %on, %zero, %first, %table max_trips={} body=graph(%i: i64[], %c: bool[],
                                                         %sum: f32[], %f: i64[], %t: f32[2000]) {{
        %at = add %i, %f : i64[]
        %safe = check_index %at size=2000 subject="at" : i64[]
        %entry = gather %t, %safe axis=0 : f32[]
        %next = add %sum, %entry : f32[]
        return %c, %next
      }} : f32[]
      return %y
    }})",
                           trips, limit));
}

std::vector<Tensor> ones_from(int64_t first) {
  return {Tensor({}, Ints{first}), Tensor({2000}, std::vector<float>(2000, 1))};
}

TEST_F(Deferred, ALoopWithAFixedCountNeedsOneWait) {
  EXPECT_EQ(runner_for(counted_loop(100, -1)).run(ones_from(0))[0].item(), 100);
  EXPECT_EQ(device->waits, 1);
}

TEST_F(Deferred, TheQueueDoesNotGrowWithALongLoop) {
  runner_for(counted_loop(600, -1)).run(ones_from(0));
  const int64_t queue = device->longest_queue;
  EXPECT_EQ(runner_for(counted_loop(2000, -1)).run(ones_from(0))[0].item(), 2000);
  EXPECT_EQ(device->longest_queue, queue);
}

TEST_F(Deferred, TheFirstFailureIsReportedThoughTheHostMeetsALaterOneFirst) {
  Runner runner = runner_for(counted_loop(10, 5));
  EXPECT_ERROR(InputError, runner.run(ones_from(1997)), "holds the index 2000,");
  EXPECT_ERROR(InputError, runner.run(ones_from(0)), "has not ended after 5 trips");
}

TEST_F(Deferred, NoKernelRunsAfterACheckHasFailed) {
  int runs = 0;
  Runner runner = runner_for(counted_loop(10, -1), [&](Kernel& kernel) {
    if (kernel.operand_types[0] != TensorType{DType::f32, {2000}}) return;
    kernel.run = [&, own = kernel.run](const Addresses& at) { ++runs, own(at); };
  });
  EXPECT_ERROR(InputError, runner.run(ones_from(1997)), "holds the index 2000,");
  EXPECT_EQ(runs, 3);
}

TEST_F(Deferred, StateIsLostOnlyIfACheckThatIsNoGateFailsAfterAWrite) {
  // The check is last and large, so that only the gate can make it precede the update.
  for (const bool is_gate : {true, false}) {
    const Graph graph = parse(fmt::format(R"(
      graph(%x: f32[], weight %w: f32[]) {{
        %next = neg %w : f32[]
        %many = broadcast %x shape=[1000] : f32[1000]
        %y = check_finite %many subject="x" : f32[1000]
        {}
        update %w = %next
        return %y
      }})",
                                          is_gate ? "gate %y" : ""));
    Runner runner = runner_for(graph);
    EXPECT_ERROR(InputError, runner.run(parse_tensors("f32[]{nan} f32[]{3}")), "x is NaN");
    if (is_gate) {
      EXPECT_EQ(runner.state()[0].item(), 3);
    } else {
      EXPECT_ERROR(Error, runner.state(), "half updated");
    }
  }
}

}  // namespace
}  // namespace taut
