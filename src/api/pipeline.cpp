#include "api/pipeline.hpp"

#include <chrono>
#include <cstdlib>

#include "api/budget.hpp"
#include "ir/text.hpp"
#include "ir/verify.hpp"
#include "passes/passes.hpp"
#include "runtime/assemble.hpp"
#include "runtime/executor.hpp"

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

std::vector<Pass> list_passes(const std::function<void(Graph&)>& add_training, Backend& backend,
                              const experimental::CompilerOptions& options, Precision precision) {
  std::vector<Pass> passes;
  const auto add = [&](const std::vector<Pass>& more) {
    passes.insert(passes.end(), more.begin(), more.end());
  };
  const std::vector<Pass> tidy_up = {
      // First, so that work on a broadcast scalar is folded as a scalar.
      everywhere("simplify", simplify),
      everywhere("fold_constants", fold_constants),
      {"sink_constants", sink_and_fold_constants},
      everywhere("merge_duplicates", merge_duplicates),
      everywhere("simplify", simplify),
  };
  const std::vector<Pass> unmark = {everywhere("remove_markers", remove_markers),
                                    everywhere("merge_entropy_passes", merge_entropy_passes),
                                    everywhere("widen_halves", widen_halves)};
  const auto run_now = [&backend](Graph graph) { return compute(std::move(graph), backend); };
  const std::vector<Pass> find_coarse_ops = {
      everywhere("find_gelu", find_gelu),
      everywhere("find_norms", find_norms),
      everywhere("fuse_attention", fuse_attention),
      everywhere("find_causal_masks",
                 [=](Graph& graph) { return find_causal_masks(graph, run_now); }),
      // Its kernel has no f16.
      everywhere("fuse_entropy",
                 [=](Graph& graph) { return precision != Precision::f16 && fuse_entropy(graph); }),
  };

  add({options.inline_calls ? everywhere("inline_calls", inline_calls)
                            : in_main("share_equal_callees", share_equal_callees)});
  if (!add_training) add(unmark);
  add(tidy_up);
  add({{"serialize_products",
        [&options](Graph& graph) { serialize_products(graph, options.serialize); }}});
  add(find_coarse_ops);
  if (add_training) {
    // Last, because no other pass looks inside a Map.
    add({everywhere("fuse_elementwise", fuse_elementwise), in_main("add_training", add_training)});
    add(unmark);
    add(tidy_up);
  }
  add({everywhere("fold_channel_factors", fold_channel_factors)});
  if (precision != Precision::f32) {
    // After autodiff, so that gradients stay f32 until a product reads them.
    const auto stays = [&backend](const Node& node) { return backend.is_faster_in_f32(node); };
    const auto round = [=](Graph& graph) {
      return round_products(graph, narrow_dtype(precision), stays);
    };
    add({everywhere("round_products", round), everywhere("merge_duplicates", merge_duplicates)});
  }
  add({everywhere("prepare_weights", prepare_weights)});
  return passes;
}

/// Under a budget these follow recomputation, and run again for each attempt.
std::vector<Pass> list_last_passes(Backend& backend) {
  const auto can_be_head = [&backend](const Node& node) { return backend.takes_epilogue(node); };
  return {everywhere("fuse_elementwise", fuse_elementwise),
          everywhere("fuse_epilogues",
                     [=](Graph& graph) { return fuse_epilogues(graph, can_be_head); })};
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

void run_passes(const std::vector<Pass>& passes, Graph& graph) {
  for (const Pass& pass : passes) {
    timed(pass.name, [&] { pass.run(graph); });
    if (environment("TAUT_TRACE") == "ir") fmt::print(stderr, "{}", print(graph));
    if (extra_checks_wanted()) verify(graph);
  }
}

}  // namespace

bool extra_checks_wanted() { return !environment("TAUT_CHECK").empty(); }

Program compile(Graph graph, Backend& backend, const experimental::CompilerOptions& options,
                const std::function<void(Graph&)>& add_training, Precision precision,
                std::optional<int64_t> budget) {
  remove_dead_code(graph);
  run_passes(list_passes(add_training, backend, options, precision), graph);
  const auto finish = [&](Graph last) {
    run_passes(list_last_passes(backend), last);
    verify(last);
    Program program;
    timed("assemble", [&] { program = assemble(last, backend, options); });
    return program;
  };
  return budget ? fit_to_budget(graph, *budget, backend, finish) : finish(std::move(graph));
}

Tensor compute(Graph graph, Backend& backend, const std::vector<Tensor>& inputs) {
  const Program program = compile(std::move(graph), backend, {.outline = false});
  Executor executor(backend);
  return executor.run(program, executor.bind(program), inputs)[0];
}

}  // namespace taut
