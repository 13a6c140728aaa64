#include "api/pipeline.hpp"

#include <chrono>
#include <cstdlib>

#include "ir/text.hpp"
#include "ir/verify.hpp"
#include "passes/passes.hpp"
#include "runtime/assemble.hpp"

namespace taut {
namespace {

/// It leaves no dead code.
struct Pass {
  std::string_view name;
  std::function<void(Graph&)> run;
};

Pass in_main(std::string_view name, const std::function<void(Graph&)>& pass) {
  return {name, [pass](Graph& graph) {
            pass(graph);
            remove_dead_code(graph);
          }};
}

/// A pass that also runs in the regions of calls, branches and loops.
Pass everywhere(std::string_view name, const std::function<bool(Graph&)>& pass) {
  return {name, [pass](Graph& graph) { run_everywhere(graph, pass); }};
}

void sink_and_fold_constants(Graph& graph) {
  if (!sink_constants(graph)) return;
  remove_dead_code(graph);
  run_everywhere(graph, fold_constants);
}

std::vector<Pass> list_passes(const std::function<void(Graph&)>& add_training, bool inlines_calls,
                              Precision precision) {
  const std::vector<Pass> optimise = {
      // First, so that work on a broadcast scalar is folded as a scalar.
      everywhere("simplify", simplify),
      everywhere("fold_constants", fold_constants),
      {"sink_constants", sink_and_fold_constants},
      everywhere("merge_duplicates", merge_duplicates),
      everywhere("simplify", simplify),
      everywhere("fuse_attention", fuse_attention),
      // Its kernel is f32, and would forgo the faster products.
      everywhere("fuse_entropy",
                 [=](Graph& graph) { return precision == Precision::f32 && fuse_entropy(graph); }),
      // Last, because no other pass looks inside a Map.
      everywhere("fuse_elementwise", fuse_elementwise),
  };
  std::vector<Pass> passes;
  passes.push_back(inlines_calls ? everywhere("inline_calls", inline_calls)
                                 : in_main("share_equal_callees", share_equal_callees));
  if (add_training) {
    passes.insert(passes.end(), optimise.begin(), optimise.end());
    passes.push_back(in_main("add_training", add_training));
  }
  passes.push_back(everywhere("remove_markers", remove_markers));
  passes.push_back(everywhere("merge_entropy_passes", merge_entropy_passes));
  passes.push_back(everywhere("widen_halves", widen_halves));
  passes.insert(passes.end(), optimise.begin(), optimise.end());
  if (precision == Precision::f32) return passes;
  // After autodiff, so that gradients stay f32 until a product reads them.
  const auto round = [=](Graph& graph) { return round_products(graph, narrow_dtype(precision)); };
  passes.push_back(everywhere("round_products", round));
  passes.push_back(everywhere("merge_duplicates", merge_duplicates));
  return passes;
}

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

void timed(std::string_view name, const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
  if (!environment("TAUT_TRACE").empty())
    fmt::print(stderr, "# {}: {:.2f} ms\n", name, time.count());
}

}  // namespace

bool extra_checks_wanted() { return !environment("TAUT_CHECK").empty(); }

Program compile(Graph graph, Backend& backend, const experimental::CompilerOptions& options,
                const std::function<void(Graph&)>& add_training, Precision precision) {
  const bool dump = environment("TAUT_TRACE") == "ir";
  remove_dead_code(graph);
  for (const Pass& pass : list_passes(add_training, options.inline_calls, precision)) {
    timed(pass.name, [&] { pass.run(graph); });
    if (dump) fmt::print(stderr, "{}", print(graph));
    if (extra_checks_wanted()) verify(graph);
  }
  verify(graph);

  Program program;
  timed("assemble", [&] { program = assemble(graph, backend, options); });
  return program;
}

}  // namespace taut
