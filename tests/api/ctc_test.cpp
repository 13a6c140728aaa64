#include "taut/ctc.hpp"

#include <gtest/gtest.h>

#include <cmath>
#include <set>
#include <sstream>

#include "taut/error.hpp"

namespace taut::ctc {
namespace {

TEST(CtcPlan, StaysUsableAfterACopyOrAMove) {
  const Plan made = plan_loss({.batch = 4, .max_time = 50, .max_label_length = 9, .classes = 5});
  Plan copy = made;
  const Plan moved = std::move(copy);  // NOLINT(performance-move-const-arg)
  EXPECT_EQ(moved, made);
  // NOLINTNEXTLINE(bugprone-use-after-move,clang-analyzer-cplusplus.Move)
  EXPECT_EQ((std::ostringstream() << copy).str(), to_string(made));

  copy = plan_inference({.batch = 1, .max_time = 1, .classes = 2, .beam_width = 1});
  EXPECT_TRUE(made.is_loss());
  EXPECT_THROW(copy.loss(), InputError);
  EXPECT_LT(made, copy);
  EXPECT_EQ(std::set({made, moved, copy, Plan()}).size(), 3);
}

TEST(Ctc, TheBestPathsScoreIsMinusItsLoss) {
  const float blank = std::log(0.6F), label = std::log(0.4F);
  const Tensor x({2, 1, 2}, std::vector{blank, label, blank, label});
  const Path best = beam_search(x)[0][0];
  ASSERT_EQ(best.labels, Labels{1});

  const Tensor value =
      loss(x, Tensor({1, 1}, best.labels), Tensor({1}, Labels{2}), Tensor({1}, Labels{1}));
  EXPECT_NEAR(value.values<float>()[0], -std::log(0.64), 1e-6);
  EXPECT_NEAR(best.log_probability, std::log(0.64), 1e-6);
}

}  // namespace
}  // namespace taut::ctc
