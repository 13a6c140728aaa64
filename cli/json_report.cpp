#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "report.hpp"

namespace taut::cli {
namespace {

using Json = nlohmann::ordered_json;

void print_document(const Json& document) {
  // The names in a model need not be valid UTF-8.
  fmt::print("{}\n", document.dump(2, ' ', false, Json::error_handler_t::replace));
}

Json value_or_null(const std::optional<double>& value) { return value ? Json(*value) : Json(); }

Json declared_shape(const TensorInfo& tensor) {
  if (!tensor.shape) return nullptr;
  Json shape = Json::array();
  for (const Dim& dim : *tensor.shape) {
    std::visit([&](const auto& size) { shape.push_back(size); }, dim);
  }
  return shape;
}

Json declarations(const std::vector<TensorInfo>& tensors) {
  Json list = Json::array();
  for (const TensorInfo& tensor : tensors) {
    list.push_back({{"name", tensor.name},
                    {"dtype", name_of(tensor.dtype)},
                    {"shape", declared_shape(tensor)}});
  }
  return list;
}

std::string_view role_name(InitializerInfo::Role role) {
  switch (role) {
    case InitializerInfo::Role::parameter: return "parameter";
    case InitializerInfo::Role::statistic: return "statistic";
    case InitializerInfo::Role::constant: break;
  }
  return "constant";
}

void print_inspection(const Inspection& inspection) {
  Json initializers = Json::array();
  for (const InitializerInfo& tensor : inspection.initializers) {
    initializers.push_back({{"name", tensor.name},
                            {"dtype", name_of(tensor.dtype)},
                            {"shape", tensor.shape},
                            {"role", role_name(tensor.role)},
                            {"reason", tensor.reason}});
  }
  print_document({{"opset", inspection.opset},
                  {"producer", inspection.producer},
                  {"inputs", declarations(inspection.inputs)},
                  {"outputs", declarations(inspection.outputs)},
                  {"initializers", initializers},
                  {"ops", inspection.ops},
                  {"unsupported_ops", inspection.unsupported_ops}});
}

void print_plan(const Plan& plan, bool training) {
  print_document({{"training", training},
                  {"total_bytes", plan.total_bytes},
                  {"weight_bytes", plan.weight_bytes},
                  {"state_bytes", plan.state_bytes},
                  {"constant_bytes", plan.constant_bytes},
                  {"arena_bytes", plan.arena_bytes},
                  {"lower_bound_bytes", plan.lower_bound_bytes},
                  {"steps", plan.steps},
                  {"reference_steps", plan.reference_steps},
                  {"largest_reference_bytes", plan.largest_reference_bytes},
                  {"flops", plan.flops}});
}

/// Standard output is kept for the document, so until then an epoch is only progress.
void print_epoch(const EpochReport& epoch, int64_t epochs) {
  fmt::print(stderr, "{}\n", describe_epoch(epoch, epochs));
}

void print_history(const std::vector<EpochReport>& history) {
  Json epochs = Json::array();
  for (const EpochReport& epoch : history) {
    epochs.push_back({{"epoch", epoch.epoch},
                      {"loss", epoch.loss},
                      {"validation_loss", value_or_null(epoch.validation_loss)},
                      {"validation_accuracy", value_or_null(epoch.validation_accuracy)},
                      {"seconds", epoch.seconds}});
  }
  print_document({{"epochs", epochs}});
}

void print_outputs(const Tensors& outputs) {
  Json list = Json::array();
  for (const auto& [name, tensor] : outputs) {
    list.push_back({{"name", name}, {"dtype", name_of(tensor.dtype())}, {"shape", tensor.shape()}});
    if (tensor.size() == 1) list.back()["value"] = tensor.item();
  }
  print_document({{"outputs", list}});
}

}  // namespace

const Report json_report = {
    .inspection = print_inspection,
    .plan = print_plan,
    .epoch = print_epoch,
    .history = print_history,
    .outputs = print_outputs,
};

}  // namespace taut::cli
