#include "compile/pass_list.hpp"

#include "ir/text.hpp"
#include "support/graphs.hpp"
#include "support/modules.hpp"
#include "support/random_graphs.hpp"
#include "support/runner.hpp"
#include "train/autodiff.hpp"
#include "train/gate.hpp"

namespace taut {
namespace {

Program compile_graph(Graph graph, Backend& backend, const experimental::CompilerOptions& options,
                      const std::function<void(Graph&)>& add_training) {
  const Compilation compilation = {.import = [&] { return std::move(graph); },
                                   .finish = [&](Graph& own, const Savings&) { add_training(own); },
                                   .needs_finish = add_training != nullptr,
                                   .options = options};
  return make_program(*optimize(compilation, {}, backend), compilation, backend);
}

/// Returns the gradients of the data, and moves each weight by its own.
void add_descent(Graph& graph) {
  const Value loss = graph.outputs[0].value;
  const Values inputs = graph.inputs();
  const Gradients gradients = differentiate(loss, inputs);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Value x = inputs[i], gradient = gradients[i] ? gradients[i] : full_like(x, 0);
    const Role role = x.defined_by<Input>()->role;
    if (role == Role::data) graph.outputs.push_back({"", gradient});
    if (role == Role::weight) graph.updates.push_back({x, x - 10 * gradient});
  }
  add_gate(graph, loss);
}

// Compiling is many times slower under the sanitizers, so they see a fifth of the graphs.
#ifdef TAUT_SANITIZE
constexpr uint32_t seed_step = 5;
#else
constexpr uint32_t seed_step = 1;
#endif

void expect_reference_results(const std::function<void(Graph&)>& add_training) {
  for (uint32_t seed = 0; seed < 500; seed += seed_step) {
    Graph untouched = random_graph(seed);
    if (add_training) add_training(untouched);
    Runner runner(untouched, 1, [&](Backend& backend) {
      return compile_graph(random_graph(seed), backend, {}, add_training);
    });
    const std::vector<Tensor> inputs = random_inputs(untouched, seed);
    ASSERT_TRUE(are_close(runner.run(inputs), outputs_and_state(untouched, inputs), 2e-5))
        << "seed " << seed << "\n"
        << print(untouched);
  }
}

TEST(PassList, KeepsTheResultsAndUpdatesOfRandomGraphs) { expect_reference_results({}); }
TEST(PassList, KeepsTheGradientsOfRandomGraphs) { expect_reference_results(add_descent); }

void expect_reference_results_with_regions(const std::function<void(Graph&)>& add_training) {
  using enum experimental::CopyStrategy;
  for (uint32_t seed = 0; seed < 60; seed += seed_step) {
    Graph untouched = random_graph(seed, 3);
    if (add_training) add_training(untouched);
    const std::vector<Tensor> inputs = random_inputs(untouched, seed);
    const std::vector<Tensor> expected = outputs_and_state(untouched, inputs);
    for (int choice = 0; choice < 8; ++choice) {
      SCOPED_TRACE(fmt::format("seed {}, choice {}", seed, choice));
      const experimental::CompilerOptions options = {
          .inline_calls = seed % 3 == 0,
          .outline = (choice & 1) != 0,
          .outline_threshold = seed % 2 == 0 ? -1.0 : 0.0,
          .copies = choice & 2 ? just_in_time : on_enter_and_exit,
          .share_buffers = (choice & 4) != 0};
      Runner runner(untouched, 1, [&](Backend& backend) {
        return compile_graph(random_graph(seed, 3), backend, options, add_training);
      });
      ASSERT_TRUE(are_close(runner.run(inputs), expected, 2e-5)) << print(untouched);
      ASSERT_EQ(flatten_parts(*runner.plan().internals),
                flatten_schedule(*runner.plan().internals));
    }
  }
}

TEST(PassList, KeepsTheResultsOfRandomCallsBranchesAndLoops) {
  expect_reference_results_with_regions({});
}
TEST(PassList, KeepsTheGradientsOfRandomCallsBranchesAndLoops) {
  expect_reference_results_with_regions(add_descent);
}

}  // namespace
}  // namespace taut
