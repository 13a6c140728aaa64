#pragma once

#include <string>

#include "import/preparation/exporters/exporter.hpp"

namespace taut {

/// Decides what an initializer is: by what the file states, else by how it is read, else by its
/// name and values. docs/exported-models.md lists the rules in their order.
class RoleClassifier {
 public:
  RoleClassifier(const ModelEditor& graph, const Provenance& provenance);

  Decision decide(const std::string& name, const Tensor& value);
  bool is_unused(const std::string& name) { return uses_[name].kind == Usage::none; }

 private:
  using Rule = std::optional<Decision> (Exporter::*)(const Candidate&) const;
  std::optional<Decision> ask_exporters(Rule rule, const Candidate& tensor) const;
  std::optional<Decision> by_purpose(const Candidate& tensor) const;

  const ModelEditor& graph_;
  const Provenance& provenance_;
  Uses uses_;
  NameSet standardisers_;
};

}  // namespace taut
