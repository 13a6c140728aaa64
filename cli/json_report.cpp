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

void print_inspection(const Inspection& inspection) {
  Json initializers = Json::array();
  for (const InitializerInfo& tensor : inspection.initializers) {
    initializers.push_back({{"name", tensor.name},
                            {"dtype", name_of(tensor.dtype)},
                            {"shape", tensor.shape},
                            {"role", name_of(tensor.role)},
                            {"reason", tensor.reason}});
  }
  print_document({{"opset", inspection.opset},
                  {"producer", inspection.producer},
                  {"inputs", declarations(inspection.inputs)},
                  {"outputs", declarations(inspection.outputs)},
                  {"initializers", initializers},
                  {"ops", inspection.ops},
                  {"unsupported_ops", inspection.unsupported_ops},
                  {"repairs", inspection.repairs},
                  {"warnings", inspection.warnings}});
}

void print_lineage(const experimental::Lineage& lineage) {
  const auto name_or_null = [](const std::string& name) {
    return name.empty() ? Json() : Json(name);
  };
  print_document({{"tensor", lineage.tensor},
                  {"root", name_or_null(lineage.root)},
                  {"computed_from", name_or_null(lineage.computed_from)},
                  {"views", lineage.views},
                  {"readers", lineage.readers},
                  {"is_tied_embedding", lineage.is_tied_embedding},
                  {"gradient", name_or_null(lineage.gradient)},
                  {"state", lineage.state}});
}

using experimental::Schedule;

Json list_nodes(const Schedule& schedule) {
  const auto names = [&](const std::vector<experimental::TensorId>& tensors) {
    Json list = Json::array();
    for (const experimental::TensorId tensor : tensors) list.push_back(schedule.name(tensor));
    return list;
  };
  Json nodes = Json::array();
  for (const experimental::ScheduleNode& node : schedule.nodes()) {
    nodes.push_back({{"kind", name_of(node.kind)},
                     {"op", schedule.name(node.op)},
                     {"index", node.index},
                     {"branch", node.branch},
                     {"is_duplicate", node.is_duplicate},
                     {"consumes", names(node.consumes)},
                     {"produces", names(node.produces)}});
  }
  return nodes;
}

Json list_graphs(const Schedule& schedule) {
  Json graphs = Json::array();
  for (int graph = 0; graph < schedule.graph_count(); ++graph) {
    if (graph > 0 && schedule.call_sites(graph).empty()) continue;
    Json parts(schedule.part_count(graph), Json::array());
    for (const experimental::PartItem& item : schedule.items(graph)) {
      parts[item.part].push_back({{"kind", name_of(item.kind)},
                                  {"op", schedule.name(experimental::OpId{graph, item.op})},
                                  {"index", item.index}});
    }
    graphs.push_back({{"name", schedule.name(graph)}, {"parts", parts}});
  }
  return graphs;
}

Json list_holders(const Schedule& schedule, const std::string& name) {
  Json holders = Json::array();
  for (const experimental::TensorId tensor : schedule.tensors(name)) {
    Json uses = Json::array();
    for (const int position : schedule.uses(tensor)) {
      uses.push_back({{"position", position},
                      {"op", schedule.name(schedule.nodes()[position].op)},
                      {"modifies", schedule.modifies(position, tensor)},
                      {"overwrites", schedule.overwrites(position, tensor)}});
    }
    holders.push_back({{"name", schedule.name(tensor)},
                       {"bytes", schedule.bytes(tensor)},
                       {"live", schedule.liveness(tensor)},
                       {"uses", uses}});
  }
  return holders;
}

void print_plan(const PlanReport& report) {
  const Plan& plan = report.plan;
  Json document = {{"training", report.is_training},
                   {"total_bytes", plan.total_bytes},
                   {"weight_bytes", plan.weight_bytes},
                   {"state_bytes", plan.state_bytes},
                   {"constant_bytes", plan.constant_bytes},
                   {"arena_bytes", plan.arena_bytes},
                   {"overhead_bytes", plan.overhead_bytes},
                   {"lower_bound_bytes", plan.lower_bound_bytes},
                   {"steps", plan.steps},
                   {"kernels", plan.kernels},
                   {"reference_steps", plan.reference_steps},
                   {"largest_reference_bytes", plan.largest_reference_bytes},
                   {"flops", plan.flops},
                   {"row_share", plan.row_share},
                   {"rows_kept_by", plan.rows_kept_by},
                   {"offloaded_bytes", plan.offloaded_bytes},
                   {"unconstrained_bytes", plan.unconstrained_bytes},
                   {"savings", plan.savings},
                   {"estimated_slowdown", plan.estimated_slowdown},
                   {"largest_at_peak", Json::array()}};
  for (const auto& [name, bytes] : plan.largest_at_peak)
    document["largest_at_peak"].push_back({{"name", name}, {"bytes", bytes}});
  if (const auto& schedule = report.schedule) {
    if (report.shows_schedule) {
      document["schedule"] = list_nodes(*schedule);
      document["graphs"] = list_graphs(*schedule);
    }
    for (const std::string& name : report.tensors) {
      document["tensors"][name] = list_holders(*schedule, name);
    }
  }
  print_document(document);
}

/// Standard output is kept for the document, so until then an epoch is only progress.
void print_epoch(const EpochReport& epoch, int64_t epochs) {
  fmt::print(stderr, "{}\n", describe_epoch(epoch, epochs));
}

void print_with_profile(Json document, const std::optional<Profile>& profile) {
  if (profile) {
    Json kernels = Json::array();
    for (const auto& [name, types, calls, seconds, flops, bytes] : profile->kernels) {
      kernels.push_back({{"name", name},
                         {"types", types},
                         {"calls", calls},
                         {"seconds", seconds},
                         {"flops", flops},
                         {"bytes", bytes}});
    }
    document["profile"] = {
        {"runs", profile->runs}, {"seconds", profile->seconds()}, {"kernels", kernels}};
  }
  print_document(document);
}

void print_history(const History& history, const std::optional<Profile>& profile) {
  Json epochs = Json::array();
  for (const EpochReport& epoch : history) {
    epochs.push_back({{"epoch", epoch.epoch},
                      {"loss", epoch.loss},
                      {"validation_loss", value_or_null(epoch.validation_loss)},
                      {"validation_accuracy", value_or_null(epoch.validation_accuracy)},
                      {"seconds", epoch.seconds},
                      {"skipped_steps", epoch.skipped_steps}});
  }
  const std::string reason =
      table::choices(StopReason()).at(static_cast<size_t>(history.stop_reason));
  print_with_profile({{"epochs", epochs}, {"stop_reason", reason}}, profile);
}

void print_transcripts(const Transcripts& samples, bool /*is_ranked*/) {
  Json list = Json::array();
  for (const std::vector<Transcript>& sample : samples) {
    Json& paths = list.emplace_back(Json::array());
    for (const auto& [path, text] : sample) {
      paths.push_back({{"text", text},
                       {"labels", path.labels},
                       {"times", path.times},
                       {"ends", path.ends},
                       {"log_probability", path.log_probability},
                       {"score", path.score}});
    }
  }
  print_document({{"samples", list}});
}

void print_metrics(const std::map<std::string, double>& metrics) { print_document(metrics); }

void print_outputs(const Tensors& outputs, const std::optional<Profile>& profile) {
  Json list = Json::array();
  for (const auto& [name, tensor] : outputs) {
    list.push_back({{"name", name}, {"dtype", name_of(tensor.dtype())}, {"shape", tensor.shape()}});
    if (tensor.size() == 1) list.back()["value"] = tensor.item();
  }
  print_with_profile({{"outputs", list}}, profile);
}

}  // namespace

const Report json_report = {
    .inspection = print_inspection,
    .lineage = print_lineage,
    .plan = print_plan,
    .epoch = print_epoch,
    .history = print_history,
    .metrics = print_metrics,
    .outputs = print_outputs,
    .transcripts = print_transcripts,
};

}  // namespace taut::cli
