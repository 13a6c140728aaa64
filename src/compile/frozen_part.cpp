#include "compile/frozen_part.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "compile/costs.hpp"
#include "compile/job_import.hpp"
#include "import/sequence.hpp"
#include "ir/search.hpp"
#include "ir/value_table.hpp"
#include "ops/attention.hpp"
#include "ops/products.hpp"
#include "ops/recurrence.hpp"
#include "passes/exact_values.hpp"
#include "passes/sample_formulas.hpp"

namespace taut {
namespace {

// Like all costs, these are in seconds of one core. A byte has the price of a slow disk's.
constexpr double stored_byte_cost = 4e-9, stored_tensor_cost = 5e-6;
// Splitting must save this share of the forward pass, and in one epoch the time to compile for it.
constexpr double least_share = 0.25, compile_cost = 1e-2, compile_cost_per_node = 5e-5;

Imported import_for(const PreparedModel& model, const Job& job, const SampleShapes& samples) {
  const ValueSource no_values = [](const std::string&) { return std::nullopt; };
  Compiled unused;
  return JobImporter(model, job, {samples.shapes}, no_values).import_with_tensors(unused);
}

/// A job's forward graph, with its calls inlined, and the formulas of the model's tensors.
struct Survey {
  Survey(const PreparedModel& model, const Job& job, const std::set<std::string>& updated,
         const SampleShapes& samples, FormulaTable& table)
      : formulas(
            samples.count,
            [&job, &updated, samples](Value input) {
              const std::string& name = input.name();
              if (std::ranges::count(samples.of_samples, name) > 0) return Source::samples;
              const bool is_given = samples.shapes.contains(name) || job.state.contains(name);
              return is_given && !job.trains(name) && !updated.contains(name) ? Source::unchanging
                                                                              : Source::changing;
            },
            table) {
    Imported imported = import_for(model, job, samples);
    graph = std::move(imported.graph);
    // As outputs, the tensors are followed through the passes.
    const size_t own = graph.outputs.size();
    for (const auto& [name, x] : imported.tensors) {
      if (x && is_tensor(x) && !imported.extents.contains(x) && model.has_tensor(name))
        graph.outputs.push_back({name, x});
    }
    inline_calls(graph);
    fold_tables(graph);
    for (const auto& [name, x] : graph.outputs | std::views::drop(own)) tensors.emplace(name, x);
    graph.outputs.resize(own);
  }

  std::optional<Ints> formulas_of(const std::vector<std::string>& names) {
    Ints all;
    for (const std::string& name : names) {
      const auto formula = tensors.contains(name) ? formulas.of(tensors.at(name)) : std::nullopt;
      if (!formula) return std::nullopt;
      all.push_back(*formula);
    }
    return all;
  }

  Graph graph;
  std::map<std::string, Value> tensors;
  SampleFormulas formulas;
};

/// Returns the name of each value that may be stored. Before the first product there is too little
/// work to save, and a mask has to stay a formula for attention to be fused.
ValueTable<const std::string*> find_storable(Survey& survey, const Job& job) {
  const Graph& graph = survey.graph;
  const std::vector<bool> is_from_data = dependents_of(
      graph, [](Value input) { return input.defined_by<Input>()->role == Role::data; });
  std::vector<bool> follows_product;
  for (const auto& node : graph.nodes()) {
    const Op& op = node->op;
    const auto follows = [&](Value x) -> bool { return follows_product[x.node().position]; };
    const bool is_heavy = is_product(op) || op.as<Attention>() || op.as<Recurrence>();
    follows_product.push_back((is_heavy && is_from_data[node->position]) ||
                              std::ranges::any_of(node->operands, follows));
  }
  // A program that ended in an angle or an index would not know that 16 bits are too few for it.
  const ExactValues::Set exact =
      job.precision == Precision::f32 ? ExactValues::Set() : ExactValues().in(graph, {});
  ValueTable<const std::string*> names(graph);
  for (const auto& [name, x] : survey.tensors) {
    if (follows_product[x.node().position] && !exact.contains(x) && survey.formulas.of(x))
      names[x] = &name;
  }
  return names;
}

/// The work that is left for each step, when the storable values before a limit are stored.
class Remainder {
 public:
  Remainder(const Graph& graph, const ValueTable<const std::string*>& names, int64_t samples,
            Costs& costs)
      : names_(names), samples_(samples), costs_(costs), is_computed_(graph.nodes().size()) {
    need(graph.roots());
  }

  double cost() const { return cost_; }
  bool stores_any() const { return !stored_.empty(); }
  FrozenPart stored() const {
    FrozenPart part;
    for (const Value x : stored_ | std::views::values)
      part.results.push_back(*names_[x]), part.bytes += x.type().byte_size();
    return part;
  }

  /// Moves the limit to just before the last stored value.
  void compute_last() {
    const Value last = stored_.extract(std::prev(stored_.end())).mapped();
    limit_ = last.node().position;
    cost_ -= price_of(last);
    need({last});
  }

 private:
  double price_of(Value x) const {
    return stored_byte_cost * x.type().byte_size() + stored_tensor_cost * samples_;
  }

  void need(Values open) {
    while (!open.empty()) {
      const Value x = open.back();
      open.pop_back();
      const size_t position = x.node().position;
      if (is_computed_[position]) continue;
      if (names_[x] && position < limit_) {
        if (stored_.try_emplace({position, x.index()}, x).second) cost_ += price_of(x);
        continue;
      }
      is_computed_[position] = true;
      cost_ += costs_.of(x.node());
      for (const Value operand : x.node().operands) open.push_back(operand);
    }
  }

  const ValueTable<const std::string*>& names_;
  int64_t samples_;
  Costs& costs_;
  std::vector<bool> is_computed_;
  std::map<std::pair<size_t, int>, Value> stored_;
  size_t limit_ = SIZE_MAX;
  double cost_ = 0;
};

}  // namespace

SampleShapes SampleShapes::with_count(int64_t samples) const {
  SampleShapes other = {shapes, of_samples, samples};
  for (const std::string& name : of_samples) other.shapes.at(name)[0] = samples;
  return other;
}

std::set<std::string> updated_statistics(const PreparedModel& model, const Job& job,
                                         const SampleShapes& samples) {
  std::set<std::string> names;
  if (std::ranges::count(job.state | std::views::values, Role::statistic) == 0) return names;
  const Imported imported = import_for(model, job, samples);
  for (const Update& update : imported.graph.updates) names.insert(update.state.name());
  return names;
}

FrozenPart choose_frozen_part(const PreparedModel& model, const Job& job,
                              const std::set<std::string>& updated, const SampleShapes& samples,
                              int64_t groups, Backend& backend) {
  // Unless it names them, a histogram tracks the gradients of all products, frozen ones too.
  const std::optional<HistogramLossScale>& histogram = job.recipe.histogram;
  if (job.is_training() && histogram && histogram->track.empty()) return {};
  FormulaTable table;
  Survey survey(model, job, updated, samples, table);
  const ValueTable<const std::string*> names = find_storable(survey, job);
  if (std::ranges::none_of(survey.tensors, [&](const auto& x) { return names[x.second]; }))
    return {};

  // The last frozen values leave the least work, but earlier ones may be far smaller.
  Costs costs(backend);
  Remainder rest(survey.graph, names, samples.count, costs);
  FrozenPart best;
  double least = INFINITY;
  for (; rest.stores_any(); rest.compute_last()) {
    if (rest.cost() < least) least = rest.cost(), best = rest.stored();
  }
  const double saved = rest.cost() - least;
  const double compiling = compile_cost + compile_cost_per_node * survey.graph.nodes().size();
  return saved >= least_share * rest.cost() && saved * groups >= compiling ? best : FrozenPart();
}

std::optional<ResultTypes> prove_frozen_part(const PreparedModel& model, const Job& job,
                                             const std::vector<std::string>& results,
                                             const std::set<std::string>& updated,
                                             const SampleShapes& one, const SampleShapes& other) {
  FormulaTable table;
  std::optional<Ints> formulas;
  if (one.shapes != other.shapes) {
    formulas = Survey(model, job, updated, other, table).formulas_of(results);
    if (!formulas) return std::nullopt;
  }
  Survey survey(model, job, updated, one, table);
  const std::optional<Ints> own = survey.formulas_of(results);
  if (!own || (formulas && own != formulas)) return std::nullopt;
  ResultTypes types;
  for (const std::string& name : results)
    (types[stored_name(name)] = survey.tensors.at(name).type()).shape[0] /= one.count;
  return types;
}

std::optional<PaddingProof> prove_padding_idle(const PreparedModel& model, const Job& job,
                                               const std::vector<std::string>& results,
                                               const std::set<std::string>& updated,
                                               const SampleShapes& shorter,
                                               const SampleShapes& longer) {
  const auto graph_for_one = [&](const SampleShapes& group) -> std::optional<Graph> {
    FormulaTable table;
    const std::optional<Ints> formulas =
        Survey(model, job, updated, group, table).formulas_of(results);
    Survey one(model, job, updated, group.with_count(1), table);
    if (!formulas || formulas != one.formulas_of(results)) return std::nullopt;
    Graph& graph = one.graph;
    graph.outputs.clear(), graph.updates.clear();
    for (const std::string& name : results) graph.outputs.push_back({name, one.tensors.at(name)});
    // This moves the work on masks in front of their broadcasts.
    for (const auto pass : {remove_markers, simplify}) {
      remove_dead_code(graph);
      pass(graph);
    }
    return std::move(graph);
  };
  const std::optional<Graph> first = graph_for_one(shorter);
  std::optional<Graph> second = first ? graph_for_one(longer) : std::nullopt;
  return second ? PaddingProof::find(*first, *second) : std::nullopt;
}

}  // namespace taut
