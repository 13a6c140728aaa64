#include "memory/planner.hpp"

#include <algorithm>
#include <numeric>
#include <random>

#include "memory/check.hpp"
#include "memory/pack.hpp"
#include "support/errors.hpp"

namespace taut::memory {
namespace {

class Random {
 public:
  explicit Random(uint32_t seed) : engine_(seed) {}
  int below(size_t count) { return static_cast<int>(engine_() % count); }

 private:
  std::mt19937 engine_;
};

Problem random_problem(Random& random) {
  Problem problem;
  const auto add_buffer = [&] {
    constexpr int64_t sizes[] = {0, 1, 64, 100, 100, 1000, 1000, 5000};
    problem.buffers.push_back({sizes[random.below(std::size(sizes))], random.below(6) == 0});
    return static_cast<int>(problem.buffers.size()) - 1;
  };
  for (int i = random.below(3); i >= 0; --i) add_buffer();
  for (int tasks = random.below(30); tasks > 0; --tasks) {
    Task task;
    for (int i = random.below(4); i > 0; --i) {
      task.reads.push_back(random.below(problem.buffers.size()));
    }
    for (int i = random.below(4); i > 0; --i) task.writes.push_back(add_buffer());
    for (const int write : task.writes) {
      for (const int read : task.reads) {
        const bool fits = problem.buffers[write].bytes == problem.buffers[read].bytes;
        if (fits && random.below(4) > 0) task.reuses.push_back({write, read});
      }
    }
    if (!problem.tasks.empty() && random.below(4) == 0) {
      task.after = {random.below(problem.tasks.size())};
    }
    problem.tasks.push_back(task);
  }
  return problem;
}

TEST(Planner, RandomProblemsPassTheCheck) {
  for (uint32_t seed = 0; seed < 2000; ++seed) {
    Random random(seed);
    const Problem problem = random_problem(random);
    const Solution solution = solve(problem);
    ASSERT_NO_THROW(check(problem, solution)) << "seed " << seed;
    ASSERT_GE(solution.arena_bytes, solution.lower_bound_bytes) << "seed " << seed;
  }
}

TEST(Planner, AChainNeedsOneBufferInPlaceAndTwoOtherwise) {
  for (const bool in_place : {true, false}) {
    Problem problem = {std::vector<Buffer>(6, {1024})};
    for (int i = 0; i < 5; ++i) {
      problem.tasks.push_back({{i}, {i + 1}});
      if (in_place) problem.tasks.back().reuses = {{i + 1, i}};
    }
    const Solution solution = solve(problem);
    EXPECT_EQ(solution.arena_bytes, in_place ? 1024 : 2048);
    EXPECT_EQ(solution.lower_bound_bytes, solution.arena_bytes);
  }
}

TEST(Planner, RunsATaskThatFreesMemoryAsSoonAsItCan) {
  const Problem problem = {std::vector<Buffer>(2, {1024}),
                           {{.writes = {0}}, {.writes = {1}}, {.reads = {0}}, {.reads = {1}}}};
  EXPECT_EQ(solve(problem).order, (std::vector{0, 2, 1, 3}));
}

TEST(Planner, RefusesTasksThatWaitForEachOther) {
  const Problem problem = {{{64}}, {{.writes = {0}, .after = {1}}, {.reads = {0}}}};
  EXPECT_ERROR(Error, solve(problem), "the tasks wait for each other");
}

/// A sound plan with no sharing, for each test to damage.
class Check : public testing::Test {
 protected:
  enum : uint8_t { input, hidden, scratch, early, result };

  void SetUp() override { check(problem, solution); }
  void place(int buffer, int over, int64_t shift = 0) {
    solution.offsets[buffer] = solution.offsets[over] + shift;
  }

  Problem problem = {{{128, false, "input"},
                      {128, false, "hidden"},
                      {128, false, "scratch"},
                      {128, true, "early"},
                      {128, true, "result"}},
                     {{{input}, {hidden, scratch}, {{hidden, input}}},
                      {{input}, {early}},
                      {{hidden}, {result}, {{result, hidden}}, {1}}}};
  Solution solution = {{0, 1, 2}, {0, 256, 512, 768, 1024}, 1280};
};

TEST_F(Check, AcceptsReuseAndSharingWithTheDead) {
  place(result, hidden);
  place(early, scratch, 64);
  EXPECT_NO_THROW(check(problem, solution));
}

TEST_F(Check, CatchesAPartialOverlapWithALiveBuffer) {
  for (const int64_t shift : {-64, 0, 64}) {
    place(early, hidden, shift);
    EXPECT_ERROR(Error, check(problem, solution), "\"early\" overwrites buffer 1 \"hidden\"");
  }
}

TEST_F(Check, CatchesAnOverwrittenOutput) {
  place(result, early);
  EXPECT_ERROR(Error, check(problem, solution), "\"result\" overwrites buffer 3 \"early\"");
}

TEST_F(Check, CatchesScratchOverAResult) {
  place(scratch, hidden);
  EXPECT_ERROR(Error, check(problem, solution), "\"scratch\" overwrites buffer 1 \"hidden\"");
}

TEST_F(Check, CatchesReuseThatTheTaskDoesNotAllow) {
  place(early, input);
  EXPECT_ERROR(Error, check(problem, solution), "\"early\" overwrites buffer 0 \"input\"");
}

TEST_F(Check, CatchesReuseOfWhatIsReadLater) {
  place(hidden, input);
  EXPECT_ERROR(Error, check(problem, solution), "\"hidden\" overwrites buffer 0 \"input\"");
  solution.order = {1, 0, 2};
  EXPECT_NO_THROW(check(problem, solution));
}

TEST_F(Check, CatchesShiftedReuse) {
  place(result, hidden, 64);
  EXPECT_ERROR(Error, check(problem, solution), "\"result\" overwrites buffer 1 \"hidden\"");
}

TEST_F(Check, CatchesBadOffsets) {
  for (const int64_t offset : {-128, 1028, 1216}) {
    solution.offsets[result] = offset;
    EXPECT_ERROR(Error, check(problem, solution), "\"result\" is misaligned or outside");
  }
}

TEST_F(Check, CatchesBadOrders) {
  solution.order = {1, 2, 0};
  EXPECT_ERROR(Error, check(problem, solution), "\"hidden\" is read before it is written");
  solution.order = {0, 2, 1};
  EXPECT_ERROR(Error, check(problem, solution), "task 2 runs before task 1");
  solution.order = {0, 1, 1};
  EXPECT_ERROR(Error, check(problem, solution), "task 1 runs twice");
  solution.order = {0, 1};
  EXPECT_ERROR(Error, check(problem, solution), "leaves out a task");
}

bool meet(const Block& a, const Block& b) { return a.first <= b.last && b.first <= a.last; }

// Some best packing has each block resting on those below it, so trying every order finds it.
int64_t smallest_packing(const std::vector<Block>& blocks) {
  std::vector<size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  int64_t best = INT64_MAX;
  do {
    std::vector<int64_t> tops(blocks.size());
    for (const size_t i : order) {
      int64_t offset = 0;
      for (size_t j = 0; j < blocks.size(); ++j) {
        if (meet(blocks[i], blocks[j])) offset = std::max(offset, tops[j]);
      }
      tops[i] = offset + blocks[i].bytes;
    }
    best = std::min(best, *std::max_element(tops.begin(), tops.end()));
  } while (std::next_permutation(order.begin(), order.end()));
  return best;
}

TEST(Pack, AgreesWithBruteForceOnTinyCases) {
  constexpr int cases = 300, times = 8;
  int optimal = 0;
  for (uint32_t seed = 0; seed < cases; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    std::vector<Block> blocks(3 + random.below(4));
    std::vector<int64_t> live(times);
    for (Block& block : blocks) {
      const int first = random.below(times - 2);
      block = {1 + random.below(9), first, first + random.below(3)};
      for (int time = first; time <= block.last; ++time) live[time] += block.bytes;
    }
    EXPECT_EQ(peak_bytes(blocks), *std::max_element(live.begin(), live.end()));

    const Packing packing = pack(blocks);
    const auto end = [&](size_t i) { return packing.offsets[i] + blocks[i].bytes; };
    for (size_t i = 0; i < blocks.size(); ++i) {
      EXPECT_TRUE(packing.offsets[i] >= 0 && end(i) <= packing.bytes);
      for (size_t j = 0; j < i; ++j) {
        const bool overlap = packing.offsets[i] < end(j) && packing.offsets[j] < end(i);
        EXPECT_FALSE(overlap && meet(blocks[i], blocks[j])) << i << " and " << j;
      }
    }
    const int64_t best = smallest_packing(blocks);
    EXPECT_GE(packing.bytes, best);
    optimal += packing.bytes == best;
  }
  EXPECT_GE(optimal, cases * 95 / 100);
}

}  // namespace
}  // namespace taut::memory
