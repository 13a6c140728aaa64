#include "cpu/targets.hpp"

#include <hwy/targets.h>

#include "ir/text.hpp"
#include "kernels/matching.hpp"

namespace taut {

void for_each_target(const std::function<void(const char*)>& test) {
  static const auto targets = hwy::SupportedAndGeneratedTargets();
  ASSERT_FALSE(targets.empty());
  for (const auto target : targets) {
    hwy::SetSupportedTargetsForTest(target);
    test(hwy::TargetName(target));
  }
  hwy::SetSupportedTargetsForTest(0);
}

void for_each_runner(const Graph& graph, const RunnerTest& test) {
  for (const int threads : {1, 3}) {
    Runner runner(graph, threads);
    ASSERT_EQ(runner.plan().reference_steps, 0) << print(graph).substr(0, 2000);
    for_each_target([&](const char* target) {
      test(runner, fmt::format("{}, {} thread(s)", target, threads));
    });
  }
}

}  // namespace taut
