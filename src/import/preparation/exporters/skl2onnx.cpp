// scikit-learn's exporter. A pipeline's scalers, projections and kernels were fitted to the data in
// closed form, and their values are in the data's units, so a gradient step would ruin them.

#include "import/preparation/exporters/exporter.hpp"
#include "import/preparation/name_parts.hpp"

namespace taut {
namespace {

class Skl2onnx : public Exporter {
 public:
  /// Networks and linear models call their weights after `coef_` and `intercept_`.
  std::optional<Decision> likely_role(const Candidate& tensor) const override {
    using enum InitializerInfo::Role;
    if (has_part(tensor.name, "coef") || has_part(tensor.name, "intercept"))
      return Decision{parameter, "a weight of the estimator"};
    if (tensor.value.shape().empty()) return std::nullopt;
    return Decision{buffer, "fitted by scikit-learn, and no weight of the estimator"};
  }
};

}  // namespace

std::unique_ptr<Exporter> skl2onnx_rules() { return std::make_unique<Skl2onnx>(); }

}  // namespace taut
