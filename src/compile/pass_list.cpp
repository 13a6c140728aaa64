#include "compile/pass_list.hpp"

#include <chrono>
#include <cstdlib>

#include "base/heap.hpp"
#include "compile/lower.hpp"
#include "ir/rewrite.hpp"
#include "ir/search.hpp"
#include "ir/text.hpp"
#include "ir/verify.hpp"
#include "ops/control_flow.hpp"
#include "passes/rows/pack_rows.hpp"
#include "runtime/executor.hpp"
#include "train/accumulation.hpp"

namespace taut {
namespace {

/// A pass leaves no dead code.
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

/// Recomputes in the graph or loop body that has the forward and the backward pass.
void recompute_in_step(Graph& graph, const Marks& marks) {
  if (!graph.accumulates) return void(recompute_marked(graph, marks));
  for (const auto& node : graph.nodes()) {
    if (!node->op.as<Loop>()) continue;
    node->op = node->op.with_regions([&](const Region& region) {
      Graph body = editable_copy(*region);
      if (recompute_marked(body, marks)) remove_dead_code(body);
      return std::make_shared<const Graph>(std::move(body));
    });
  }
}

using Passes = std::vector<Pass>;

Passes joined(std::initializer_list<Passes> lists) {
  Passes all;
  for (const Passes& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

Passes tidy_up() {
  return {
      // This comes first, so that work on a broadcast scalar is folded as a scalar.
      everywhere("simplify", simplify),
      everywhere("fold_constants", fold_constants),
      {"sink_constants", sink_and_fold_constants},
      everywhere("merge_duplicates", merge_duplicates),
      everywhere("simplify", simplify),
  };
}

Passes unmark() {
  return {everywhere("remove_markers", remove_markers),
          everywhere("merge_entropy_passes", merge_entropy_passes),
          everywhere("widen_halves", widen_halves)};
}

Passes forward_passes(const Compilation& compilation, Backend& backend, bool finishes) {
  const FusionLimits limits = backend.fusion_limits();
  // Only a fused attention shows which keys are dead. In training, that saves more than it costs.
  const int64_t masked_queries = compilation.needs_finish ? 1 : limits.min_attention_queries;
  Passes passes = joined({
      {compilation.options.inline_calls ? everywhere("inline_calls", inline_calls)
                                        : in_main("share_equal_callees", share_equal_callees)},
      finishes ? Passes() : unmark(),
      {everywhere("find_dequantize", find_dequantize)},
      tidy_up(),
      {{"serialize_products",
        [&compilation](Graph& graph) { serialize_products(graph, compilation.options.serialize); }},
       everywhere("find_gelu", find_gelu),
       everywhere("find_norms", find_norms),
       everywhere("remove_whole_scatters", remove_whole_scatters),
       everywhere("fuse_attention",
                  [=](Graph& graph) {
                    return fuse_attention(graph, limits.min_attention_queries, masked_queries);
                  }),
       everywhere("fold_tables", fold_tables)},
  });
  if (!limits.has_integer_product)
    passes.push_back(everywhere("expand_integer_products", expand_integer_products));
  if (compilation.precision != Precision::f16 || limits.has_f16_entropy)
    passes.push_back(everywhere("fuse_entropy", fuse_entropy));
  return passes;
}

Passes step_passes(const Compilation& compilation, const Savings& savings, Backend& backend,
                   bool finishes, const std::optional<Marks>& marks) {
  // This follows the slicing of weights, which finds a table's lookups by what they read.
  const bool is_f32 = compilation.precision == Precision::f32;
  const int64_t rows = is_f32 ? backend.fusion_limits().max_quantized_rows : 0;
  Passes passes = {
      everywhere("gather_before_widening", gather_before_widening),
      everywhere("find_scaled_bytes", [=](Graph& graph) { return find_scaled_bytes(graph, rows); }),
      {"widen_lazily", widen_lazily}};
  if (finishes) {
    // Fusion is last before autodiff, because no other pass looks inside a Map.
    passes = joined(
        {passes,
         {everywhere("fuse_elementwise", fuse_elementwise),
          in_main("add_training", [&](Graph& graph) { compilation.finish(graph, savings); })},
         unmark(),
         tidy_up()});
  }
  passes.push_back(everywhere("fold_channel_factors", fold_channel_factors));
  if (!is_f32) {
    // This follows autodiff, so that gradients stay f32 until a product reads them.
    const auto stays = [&backend](const Node& node) { return backend.is_faster_in_f32(node); };
    const auto round = [stays, narrow = narrow_dtype(compilation.precision)](Graph& graph) {
      round_products(graph, narrow, stays);
    };
    passes.push_back({"round_products", round});
    passes.push_back(everywhere("merge_duplicates", merge_duplicates));
  }
  passes.push_back(everywhere("prepare_weights", prepare_weights));
  if (marks) {
    passes.push_back(in_main("recompute_marked",
                             [&own = *marks](Graph& graph) { recompute_in_step(graph, own); }));
  }
  return passes;
}

/// Under a budget these follow recomputation, and run again for each attempt.
Passes last_passes(Backend& backend) {
  const auto can_be_head = [&backend](const Node& node) { return backend.takes_epilogue(node); };
  const int64_t rows = backend.fusion_limits().max_quantized_rows;
  return {everywhere("fuse_dequantize", [=](Graph& graph) { return fuse_dequantize(graph, rows); }),
          everywhere("fuse_elementwise", fuse_elementwise),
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

void run_passes(const Passes& passes, Graph& graph) {
  for (const Pass& pass : passes) {
    timed(pass.name, [&] { pass.run(graph); });
    if (environment("TAUT_TRACE") == "ir") fmt::print(stderr, "{}", print(graph));
    if (extra_checks_wanted()) verify(graph);
  }
}

/// Frees the memory of the nodes that passes have removed, which is more than that of the others.
void compact(Graph& graph) {
  if (!is_large(graph)) return;
  graph = copy_of(graph);
  trim_heap();
}

/// Keeps fixed weights from being prepared. One that nothing reads stays fixed, and so is not
/// stored.
void leave_weights(Graph& graph) {
  const std::vector<int> uses = use_counts(graph);
  for (const Value input : graph.inputs()) {
    if (input.defined_by<Input>()->role == Role::fixed && uses[input.node().position] > 0)
      input.node().op = Op(Input{input.type(), Role::weight});
  }
}

bool pack_constant_rows_and_tidy(Graph& graph) {
  if (!pack_constant_rows(graph)) return false;
  remove_dead_code(graph);
  run_passes(tidy_up(), graph);
  return true;
}

/// These follow the patterns, which they would break up. The rows of a packed batch are not sliced,
/// and so a batch in slices is packed afterwards.
bool pack_and_slice(Graph& graph, const Compilation& compilation, const Savings& savings) {
  const auto pack_constants = [&] {
    if (compilation.options.pack_rows == experimental::RowPacking::never) return;
    run_passes({everywhere("pack_constant_rows", pack_constant_rows_and_tidy)}, graph);
  };
  bool is_packed = false;
  if (compilation.pack_rows) {
    run_passes({in_main("pack_rows", [&](Graph& own) { is_packed = compilation.pack_rows(own); })},
               graph);
    if (is_packed) run_passes(tidy_up(), graph);
  }
  if (is_packed && savings.batch_slices > 1) return false;
  if (!is_packed && savings.batch_slices == 1) pack_constants();
  if (const int64_t bytes = savings.weight_slice_bytes; bytes > 0)
    run_passes({{"slice_weights", [=](Graph& own) { slice_weights(own, bytes); }}}, graph);
  if (savings.batch_slices == 1) return true;
  if (!slice_batch(graph, savings.batch_slices, slice_index)) return false;
  remove_dead_code(graph);
  pack_constants();
  return true;
}

}  // namespace

bool extra_checks_wanted() { return !environment("TAUT_CHECK").empty(); }

std::optional<Graph> optimize(const Compilation& compilation, const Savings& savings,
                              Backend& backend) {
  Graph graph = compilation.import();
  remove_dead_code(graph);
  if (savings.leaves_weights) leave_weights(graph);
  std::optional<Marks> marks = compilation.marks;
  if (marks) mark_under_views(graph, *marks);
  const bool finishes = compilation.needs_finish || savings.batch_slices > 1;
  run_passes(forward_passes(compilation, backend, finishes), graph);
  if (!pack_and_slice(graph, compilation, savings)) return std::nullopt;
  compact(graph);
  run_passes(step_passes(compilation, savings, backend, finishes, marks), graph);
  compact(graph);
  return graph;
}

Program make_program(Graph graph, const Compilation& compilation, Backend& backend,
                     const std::optional<Offload>& offload) {
  run_passes(last_passes(backend), graph);
  verify(graph);
  compact(graph);
  Program program;
  timed("assemble", [&] {
    program = assemble(std::move(graph), backend, compilation.options, offload,
                       compilation.scratch_limit);
  });
  return program;
}

Tensor compute(Graph graph, Backend& backend, const std::vector<Tensor>& inputs) {
  const Compilation compilation = {.import = [&] { return std::move(graph); },
                                   .options = {.outline = false}};
  const Program program = make_program(*optimize(compilation, {}, backend), compilation, backend);
  Executor executor(backend);
  return executor.run(program, executor.bind(program), inputs)[0];
}

}  // namespace taut
