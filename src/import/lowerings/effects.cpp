// PopART's ops that are there for what they do, rather than for their results.

#include "import/lowerings/common.hpp"
#include "ops/diagnostics.hpp"
#include "ops/markers.hpp"

namespace taut {
namespace {

Values lower_print_tensor(const OnnxNode& node) {
  const auto* title = node.find_attribute<std::string>("title");
  const Value x = node.input(0);
  return {emit(Print{title && !title->empty() ? *title : node.proto().inputs[0],
                     node.attribute("print_gradient", true)},
               x)};
}

/// PopART's node has no output, and would be dead code. taut.popart gives it one, and fetches that.
Values lower_abort(const OnnxNode& node) {
  require<UnsupportedError>(node.wants_output(0),
                            "it runs only in the main graph of a session of taut.popart");
  const Value flag = node.optional_scalar(0);
  const Value stops = flag ? cast(flag, DType::boolean) : true_constant(node.graph());
  return {emit(Abort{describe(node.proto())}, stops)};
}

/// Like a running statistic, the variable changes when a training step has read it.
Values lower_copy_var_update(const OnnxNode& node) {
  const Value variable = node.input(0), value = node.input(1);
  require_type(value.type(), variable.type(), "the new value");
  require<UnsupportedError>(variable.dtype() != DType::boolean, "it cannot assign booleans");
  node.observe({variable, value, 0});
  return {stop_gradient(value)};
}

constexpr Lowering rows[] = {
    {.op = "ai.graphcore.Abort", .since_opset = 0, .lower = lower_abort, .learnable_inputs = 0},
    {.op = "ai.graphcore.CopyVarUpdate", .since_opset = 0, .lower = lower_copy_var_update},
    {.op = "ai.graphcore.Detach", .since_opset = 0, .lower = apply<stop_gradient>},
    {.op = "ai.graphcore.PrintTensor", .since_opset = 0, .lower = lower_print_tensor},
};

}  // namespace

constinit const Lowerings effect_ops = rows;

}  // namespace taut
