// The OpenMP pool is shared with oneDNN, and with the application.

#include <omp.h>

#include <limits>
#include <thread>

#include "kernels/matching.hpp"
#include "support/runner.hpp"

namespace taut {
namespace {

constexpr int threads = 3;
constexpr float denormal = std::numeric_limits<float>::min() / 4;

/// Its stride leaves it to oneDNN.
const Conv conv = {{{3, 3}, {2, 2}, {1, 1}, {0, 0}, {0, 0}}};
const TensorType images = f32({8, 16, 20, 20}), filters = f32({32, 16, 3, 3}),
                 features = f32({8, 32, 9, 9});

Graph graph_for(const Op& op, const Types& operands) {
  return graph_of(operands, [&](const Values& in) { return in[0].graph().add(op, in).results(); });
}

Tensor filled(const TensorType& type, float value) {
  return {type.shape, std::vector<float>(type.size(), value)};
}

/// Of the calling thread's pool, which this starts if need be.
int threads_that_flush() {
  int count = 0;
#pragma omp parallel num_threads(threads) reduction(+ : count)
  {
    const volatile float small = denormal;
    count += small * 8 == 0 ? 1 : 0;
  }
  return count;
}

/// A new thread has no pool yet.
void with_fresh_pool(const std::function<void()>& test) { std::thread(test).join(); }

TEST(Threads, ARunInsideAParallelRegionGivesTheSameBits) {
  const Graph graph = graph_for(Op(ConvWeightGradient{conv}), {images, features});
  const std::vector<Tensor> inputs = random_inputs(graph);
  Runner runner(graph, threads);
  const std::vector<Tensor> expected = runner.run(inputs);
#pragma omp parallel num_threads(2)
  {
    const bool is_first = omp_get_thread_num() == 0;
    EXPECT_TRUE(
        are_close(is_first ? runner.run(inputs) : Runner(graph, threads).run(inputs), expected, 0));
  }
}

#ifdef __SSE__
TEST(Threads, AllFlushDenormalsInOneDnnWhoeverStartedThem) {
  with_fresh_pool([] {
    ASSERT_EQ(threads_that_flush(), 0);
    Runner runner(graph_for(Op(conv), {images, filters}), threads);
    EXPECT_TRUE(are_close(runner.run({filled(images, denormal), filled(filters, 1e30F)}),
                          {filled(features, 0)}, 0));
    EXPECT_EQ(threads_that_flush(), 0);
  });
}
#endif

TEST(Threads, ThoseThatARunStartsKeepDenormalsAfterIt) {
  for (const Graph& graph :
       {graph_for(Op(conv), {images, filters}), graph_of({images}, FORMULA(exp(x[0])))}) {
    with_fresh_pool([&] {
      Runner(graph, threads).run(random_inputs(graph));
      EXPECT_EQ(threads_that_flush(), 0);
    });
  }
}

}  // namespace
}  // namespace taut
