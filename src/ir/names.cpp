#include "ir/names.hpp"

#include <algorithm>
#include <sstream>

#include "base/errors.hpp"

namespace taut {
namespace {

std::string within(std::string_view scope, std::string_view name) {
  const std::optional<std::string> rest = without_prefix(scoped(scope, ""), name);
  if (!rest) fail<InputError>("\"{}\" is not a name in the scope \"{}\"", name, scope);
  return *rest;
}

/// Each stem is followed by "___".
struct PrefixGroup {
  std::string_view name;
  std::string_view stems;
};

constexpr PrefixGroup groups[] = {
    {"optimizer state",
     "Accl Accl1 Accl2 Accl3 Step Scales AcclIntoReduce AcclIntoUpdate AcclOutOfAcclUpdate"},
    {"accumulators", "Accum Counter"},
    {"update terms",
     "AdamUpdater AdaptiveUpdater LambR1Sq LambR2Sq FinalReducedGradient GlobalNorm UpdatedVar"},
    {"autodiff", "Gradient AutomaticLossScaleProxy"},
    {"results", "anchorSum anchorFinal cycleCount RowCount"},
    {"generated",
     "Init ConcatInit ConstValue Index Iterator LoopCond Stashed Restored RemoteArg randomSeed "
     "randomSeedModifier LiveRows LivePlaces"},
    {"hyperparameters", "Factors"},
};

/// Each is followed by "___default___" or "___specific___".
constexpr std::string_view hyperparameter_stems =
    "scaledLearningRate0 weightDecayScaleFactor0 scaledLearningRate1 scaledLearningRate2 "
    "dampeningScaleFactor1 dampeningScaleFactor2 scaledMomentum1 scaledMomentum2 "
    "nesterovGradScaleFactor1 nesterovGradScaleFactor2 nesterovDampeningScaleFactor1 "
    "nesterovDampeningScaleFactor2 scaledWeightDecay1 sgdWeightDecay sgdMomentum learningRate "
    "weightDecay adamBeta1 adamBeta2 adamEps adamGradientScaling maxWeightNorm adaptiveAlpha "
    "adaptiveEps adaptiveMomentum adaptiveGradientScaling lossScaling step";

std::vector<experimental::ReservedPrefix> list_prefixes() {
  std::vector<experimental::ReservedPrefix> table;
  const auto add = [&](std::string_view group, std::string_view stems, const char* ending) {
    std::istringstream words{std::string(stems)};
    for (std::string stem; words >> stem;) table.push_back({stem + ending, std::string(group)});
  };
  for (const auto& [name, stems] : groups) add(name, stems, "___");
  add("hyperparameters", hyperparameter_stems, "___default___");
  add("hyperparameters", hyperparameter_stems, "___specific___");
  add("loss scaling", "lossScaling LossScalingRatio PreviousLossScaling", "_");
  return table;
}

}  // namespace

namespace experimental {

const std::vector<ReservedPrefix>& reserved_prefixes() {
  static const std::vector<ReservedPrefix> table = list_prefixes();
  return table;
}

std::string strip_prefixes(std::string_view name) {
  while (true) {
    size_t longest = 0;
    for (const ReservedPrefix& each : reserved_prefixes()) {
      if (without_prefix(each.prefix, name)) longest = std::max(longest, each.prefix.size());
    }
    if (longest == 0) return std::string(name);
    name.remove_prefix(longest);
  }
}

std::string scoped(std::string_view scope, std::string_view name) {
  return scope.empty() ? std::string(name) : fmt::format("{}/{}", scope, name);
}

std::string gradient_name(std::string_view name) {
  return name.empty() ? "" : prefixed(prefix::gradient, name);
}

std::string edge_gradient_name(int64_t op, int64_t operand) {
  return gradient_name(fmt::format("{}_{}", op, operand));
}

std::string recomputed_name(std::string_view name) { return fmt::format("{}__re", name); }

std::string backward_graph_name(std::string_view forward) {
  return forward.empty() ? "" : fmt::format("{}_bwd", forward);
}

std::string GradientScopes::forward_to_gradient(std::string_view name) const {
  return scoped(backward, gradient_name(within(forward, name)));
}

std::string GradientScopes::gradient_to_forward(std::string_view name) const {
  const std::optional<std::string> base = without_prefix(prefix::gradient, within(backward, name));
  if (!base) fail<InputError>("\"{}\" is not the name of a gradient", name);
  return scoped(forward, *base);
}

std::string GradientScopes::forward_to_clone(std::string_view name) const {
  return scoped(backward, within(forward, name));
}

std::string GradientScopes::clone_to_forward(std::string_view name) const {
  return scoped(forward, within(backward, name));
}

}  // namespace experimental
}  // namespace taut
