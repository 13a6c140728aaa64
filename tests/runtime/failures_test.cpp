// What a run or a write leaves behind when it cannot finish.

#include <unistd.h>

#include "base/file.hpp"
#include "compile/assemble.hpp"
#include "cpu/backend.hpp"
#include "ir/rewrite.hpp"
#include "ir/text.hpp"
#include "runtime/programs.hpp"
#include "runtime/state_store.hpp"
#include "support/errors.hpp"
#include "support/graphs.hpp"
#include "support/runner.hpp"
#include "taut/experimental.hpp"

namespace taut {
namespace {

TEST(Failures, StateIsLostOnlyIfAKernelFailsAfterSomeWasWritten) {
  const Graph graph = parse(R"(
    graph(%x: f32[4], weight %a: f32[4], weight %b: f32[4]) {
      %y = neg %x : f32[4]
      %p = add %a, %y : f32[4]
      %q = sub %b, %y : f32[4]
      update %a = %p
      update %b = %q
      return
    })");
  const std::vector<Tensor> inputs = random_inputs(graph);
  int kernels_left = 0;
  Runner runner(graph, 1, [&](Backend& backend) {
    Program program = assemble(copy_of(graph), backend);
    change_kernels(program, [&](Kernel& kernel) {
      kernel.run = [&, own = kernel.run](const Addresses& at) {
        require<Error>(kernels_left-- > 0, "out of memory");
        own(at);
      };
    });
    return program;
  });
  EXPECT_ERROR(Error, runner.run(inputs), "out of memory");
  EXPECT_TRUE(are_close(runner.state(), {inputs[1], inputs[2]}, 0));

  kernels_left = 2;
  EXPECT_ERROR(Error, runner.run(inputs), "out of memory");
  EXPECT_ERROR(Error, runner.state(), "half updated");
}

TEST(Failures, AnInterruptionEndsAnEndlessLoop) {
  const Graph graph = parse(R"(
    graph(%trips: i64[], %on: bool[], %x: f32[]) {
      %y = loop %trips, %on, %x body=graph(%i: i64[], %c: bool[], %h: f32[]) {
        %next = neg %h : f32[]
        return %c, %next
      } : f32[]
      return %y
    })");
  Runner runner(graph);
  experimental::set_interruption_check([] { throw InputError("interrupted"); });
  EXPECT_ERROR(InputError,
               runner.run(parse_tensors("i64[]{9223372036854775807} bool[]{1} f32[]{2}")),
               "interrupted");
  EXPECT_EQ(runner.run(parse_tensors("i64[]{3} bool[]{1} f32[]{2}"))[0].item(), -2);
  experimental::set_interruption_check(nullptr);
}

TEST(Failures, AWriteDoesNotReadTheValueThatItReplaces) {
  const Tensor value({4}, std::vector<float>{1, 2, 3, 4});
  for (const bool offloads : {false, true}) {
    const File file = File::temporary();
    file.reserve(value.byte_size());
    const MappedFile unreadable(file);
    ASSERT_EQ(::ftruncate(file.descriptor(), 0), 0);

    const std::unique_ptr<Backend> backend = make_cpu_backend(1);
    StateStore state(*backend);
    if (offloads) state.offload_to(File::temporary_folder());
    state.declare("w", Tensor::borrow(DType::f32, {4}, unreadable.bytes().data()));
    state.write("w", value);
    EXPECT_TRUE(are_close({state.read("w")}, {value}, 0));
  }
}

}  // namespace
}  // namespace taut
