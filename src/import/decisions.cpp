#include "import/decisions.hpp"

#include <algorithm>
#include <unordered_map>

#include "ir/rewrite.hpp"
#include "ops/constant.hpp"
#include "ops/control_flow.hpp"

namespace taut {
namespace {

/// The first `sure_probes` probes are made whatever they cost, and there are at most `max_probes`.
constexpr int64_t sure_probes = 8, max_probes = 256;
/// How many terms the reference evaluation gets through while one node is compiled.
constexpr double terms_per_compiled_node = 2000;
/// The assumed number of trips for a loop with no bound.
constexpr int64_t usual_trips = 16;

/// Nodes may share a region, at every depth, so each is added up once.
double terms_of(const Node& node, std::unordered_map<const Graph*, double>& by_region) {
  double terms = 0;
  for (const Region& region : node.op.regions()) {
    if (!by_region.contains(region.get())) {
      double own = 0;
      for (const auto& inner : region->nodes()) own += terms_of(*inner, by_region);
      by_region[region.get()] = own;
    }
    terms += by_region[region.get()];
  }
  if (const Loop* loop = node.op.as<Loop>())
    terms *= static_cast<double>(loop->max_trips < 0 ? usual_trips : loop->max_trips);
  if (node.types.empty() || node.types[0].size() == 0) return terms;
  return terms +
         static_cast<double>(node.types[0].size()) * (1 + node.op.terms(types_of(node.operands)));
}

}  // namespace

void Decisions::take_for(Value value) {
  const Values open = open_for(value);
  Values unknown;
  for (const Value x : open) {
    if (!evaluator_.knows(x)) unknown.push_back(x);
  }
  if (!unknown.empty() && is_worth_a_probe(unknown)) {
    if (probed_->empty()) throw NeedsProbe(unknown);
    for (const Value x : unknown) {
      ensure(!probed_->empty() && type_of(probed_->front()) == x.type(),
             "the probe did not compute \"{}\"", x.name());
      evaluator_.assume(x, probed_->front());
      probed_ = probed_->subspan(1);
    }
    ++probes_;
  }
  for (const Value x : open) {
    evaluator_(x);
    // A float, such as the limit of a Range, may have a gradient, and so stays as it is.
    if (!is_float(x.dtype())) taken_.push_back(x);
  }
}

void Decisions::make_constant_in(Graph& graph) const {
  if (taken_.empty()) return;
  Replacements constants;
  for (const Value x : taken_) {
    const OriginScope origin(graph, x.node().origin);
    (constants[x] = constant(graph, evaluator_(x))).suggest_name(x.name());
  }
  replace_values(graph, constants);
}

Values Decisions::open_for(Value value) {
  const auto is_varying_float = [&](Value x) { return is_float(x.dtype()) && !is_constant_(x); };
  Values open;
  for (Values pending = {value}; !pending.empty();) {
    const Value x = pending.back();
    pending.pop_back();
    if (is_constant_(x) || x.defined_by<Input>() || !visited_.insert(x).second) continue;
    const Values& operands = x.node().operands;
    if (std::ranges::none_of(operands, is_varying_float)) {
      pending.insert(pending.end(), operands.begin(), operands.end());
      continue;
    }
    // A count must agree with the indices that come with it.
    for (const Value result : x.node().results()) {
      if (result == x || (!is_float(result.dtype()) && visited_.insert(result).second))
        open.push_back(result);
    }
  }
  return open;
}

// The evaluator is slow, and ties the graph to every input and weight that it reads. But it keeps
// what it has computed, whereas each probe starts from the inputs. So it takes over a long series
// of cheap decisions, such as the conditions of an unrolled loop.
bool Decisions::is_worth_a_probe(const Values& wanted) const {
  if (!probed_ || probes_ == max_probes) return false;
  if (probes_ < sure_probes) return true;
  double terms = 0;
  std::unordered_set<const Node*> counted;
  std::unordered_map<const Graph*, double> by_region;
  for (Values pending = wanted; !pending.empty();) {
    const Value x = pending.back();
    pending.pop_back();
    if (evaluator_.knows(x) || is_constant_(x) || !counted.insert(&x.node()).second) continue;
    terms += terms_of(x.node(), by_region);
    pending.insert(pending.end(), x.node().operands.begin(), x.node().operands.end());
  }
  const auto nodes = static_cast<double>(wanted[0].graph().nodes().size());
  return terms > terms_per_compiled_node * nodes * static_cast<double>(probes_);
}

}  // namespace taut
