#include <gtest/gtest.h>
#include <sanitizer/asan_interface.h>

#include "compile/assemble.hpp"
#include "ir/rewrite.hpp"
#include "ir/text.hpp"
#include "runtime/programs.hpp"
#include "support/graphs.hpp"
#include "support/runner.hpp"

namespace taut {
namespace {

#if __has_feature(address_sanitizer) || defined(__SANITIZE_ADDRESS__)
constexpr bool has_address_sanitizer = true;
#else
constexpr bool has_address_sanitizer = false;
#endif

/// Given the input, which is dead, and the last kernel's result, picks a byte.
using Pick = std::function<const std::byte*(const std::byte* input, const std::byte* result)>;

/// Runs two kernels, of which the second also reads the byte that is picked.
void run_with_extra_read(const Pick& pick) {
  const Graph graph = parse(R"(
    graph(%x: f32[5,1024]) {
      %sums = reduce_sum %x axes=[1] : f32[5,1]
      %y = neg %sums : f32[5,1]
      return %y
    })");
  const std::byte* input = nullptr;
  Runner runner(graph, 1, [&](Backend& backend) {
    Program program = assemble(copy_of(graph), backend);
    change_kernels(program, [&](Kernel& kernel) {
      kernel.run = [&, own = kernel.run](const Addresses& at) {
        own(at);
        if (input) {
          [[maybe_unused]] const volatile std::byte value = *pick(input, at.results[0]);
        } else {
          input = at.operands[0];
        }
      };
    });
    return program;
  });
  runner.run(random_inputs(graph));
  // Once the run has ended, the whole arena may be read.
  EXPECT_EQ(input[8192], std::byte{0xff});
}

TEST(PoisonDeathTest, AddressSanitizerReportsAKernelThatLeavesTheLiveBuffers) {
  if (!has_address_sanitizer) GTEST_SKIP() << "it needs AddressSanitizer";
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(run_with_extra_read([](auto, auto result) { return result + 20; }),
               "use-after-poison");
  EXPECT_DEATH(run_with_extra_read([](auto input, auto) { return input + 8192; }),
               "use-after-poison");
  run_with_extra_read([](auto, auto result) { return result + 19; });
}

}  // namespace
}  // namespace taut
