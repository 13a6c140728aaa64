#pragma once

#include <memory>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "import/preparation/findings.hpp"
#include "import/preparation/model_editor.hpp"
#include "import/preparation/uses.hpp"

// An exporter keeps what a model computes, but not which of its numbers are one parameter, or are
// parameters at all. The rules about each tool are one class, in a file or folder of its own here.
// find_provenance alone decides whose rules apply to a file.

namespace taut {

using Names = std::vector<std::string>;
using NameSet = std::unordered_set<std::string>;

struct Decision {
  InitializerInfo::Role role;
  std::string reason;
};

/// A floating-point initializer that something reads.
struct Candidate {
  const std::string& name;
  const Tensor& value;
  Usage use;
  const ModelEditor& graph;
};

/// The members are called in this order. No repair changes a result in evaluation mode.
class Exporter {
 public:
  virtual ~Exporter() = default;

  /// Brings back the original's weights: those that were merged, copied or dropped.
  virtual void restore_weights(onnx::Model& /*model*/, Findings& /*findings*/) {}
  /// Brings back what the original does only while it is trained.
  virtual void restore_training(onnx::Model& /*model*/, Findings& /*findings*/) {}
  /// Looks at the repaired graph as a whole, before any role is decided.
  virtual void survey(const ModelEditor& /*graph*/) {}
  /// Returns a role that the file states. It takes precedence over the general rules.
  virtual std::optional<Decision> stated_role(const Candidate& /*tensor*/) const { return {}; }
  /// Returns a role that is likely for this exporter, for when the general rules find none.
  virtual std::optional<Decision> likely_role(const Candidate& /*tensor*/) const { return {}; }
  /// Returns the original names of a weight that the exporter renamed: nothing if it kept its name,
  /// and an empty list if the file does not show them.
  virtual std::optional<Names> former_names(const ModelEditor& /*graph*/,
                                            const std::string& /*weight*/) const {
    return {};
  }
  /// Adds the faults, warnings and notes about what could not be repaired.
  virtual void examine(const ModelEditor& /*graph*/, const NameSet& /*parameters*/,
                       Findings& /*findings*/) const {}
};

struct Provenance {
  /// The rules of the tools that processed the file, the most recent tool first.
  std::vector<std::unique_ptr<Exporter>> exporters;
  /// Whether the author chose for each tensor to be a weight or not, as in Builder and PopART.
  bool is_deliberate = false;
};

/// Whether either of PyTorch's exporters wrote the model, even if a quantiser has run since.
bool is_from_pytorch(const onnx::Model& model);

/// Identifies the tools by the marks that they leave, some of which outlast another tool's run.
Provenance find_provenance(const onnx::Model& model);

std::unique_ptr<Exporter> dynamo_rules(const onnx::Model& model);
std::unique_ptr<Exporter> paddle_rules();
/// These rules apply to both of PyTorch's exporters.
std::unique_ptr<Exporter> pytorch_rules();
std::unique_ptr<Exporter> quantiser_rules();
std::unique_ptr<Exporter> skl2onnx_rules();
std::unique_ptr<Exporter> tf2onnx_rules();
std::unique_ptr<Exporter> torchscript_rules();

/// Returns the parameters that pass a test, in the file's order.
template <class Test>
Names parameters_where(const ModelEditor& graph, const NameSet& parameters, const Test& test) {
  Names names;
  for (const onnx::Initializer* each : graph.floats()) {
    if (parameters.contains(each->name) && test(each->name)) names.push_back(each->name);
  }
  return names;
}

// Findings that several exporters give rise to.
inline constexpr std::string_view apart_again =
    "tensors that were merged for being equal are apart again";
inline constexpr std::string_view biases_back = "biases that were dropped for being zero are back";
inline constexpr std::string_view norm_folded =
    "BatchNorm was folded into these weights, which are trained as those of a plain layer";

}  // namespace taut
