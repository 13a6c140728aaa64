#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <sstream>

#include "report.hpp"

namespace taut::cli {
namespace {

using Row = std::vector<std::string>;

void print_table(const std::vector<Row>& rows, std::string_view indent = "") {
  std::vector<size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const Row& row : rows) {
    fmt::print("{}", indent);
    for (size_t i = 0; i + 1 < row.size(); ++i) fmt::print("{:{}}  ", row[i], widths[i]);
    fmt::print("{}\n", row.back());
  }
}

void print_section(std::string_view title, const std::vector<Row>& rows) {
  if (rows.empty()) return;
  fmt::print("\n{}\n", title);
  print_table(rows, "  ");
}

std::string describe_shape(DType dtype, const Shape& shape) {
  return fmt::format("{}[{}]", name_of(dtype), fmt::join(shape, ","));
}

void print_declarations(std::string_view title, const std::vector<TensorInfo>& tensors) {
  std::vector<Row> rows;
  rows.reserve(tensors.size());
  for (const TensorInfo& tensor : tensors) rows.push_back({tensor.name, describe_type(tensor)});
  print_section(title, rows);
}

void print_initializers(std::string_view title, const Inspection& inspection,
                        InitializerInfo::Role role) {
  std::vector<Row> rows;
  int64_t total = 0;
  int64_t bytes = 0;
  for (const InitializerInfo& tensor : inspection.initializers) {
    if (tensor.role != role) continue;
    rows.push_back({tensor.name, describe_shape(tensor.dtype, tensor.shape), tensor.reason});
    int64_t elements = 1;
    for (const int64_t size : tensor.shape) elements *= size;
    total += elements;
    bytes += elements * size_of(tensor.dtype);
  }
  print_section(fmt::format("{} ({} values, {})", title, total, format_bytes(bytes)), rows);
}

void print_sentences(std::string_view title, const std::vector<std::string>& sentences) {
  std::vector<Row> rows;
  for (const std::string& sentence : sentences) {
    std::istringstream lines(sentence);
    for (std::string line; std::getline(lines, line);) rows.push_back({line});
  }
  print_section(title, rows);
}

void print_inspection(const Inspection& inspection) {
  fmt::print("Opset {}", inspection.opset);
  if (!inspection.producer.empty()) fmt::print(", written by {}", inspection.producer);
  fmt::print("\n");

  print_declarations("Inputs", inspection.inputs);
  print_declarations("Outputs", inspection.outputs);
  print_initializers("Parameters", inspection, InitializerInfo::Role::parameter);
  print_initializers("Frozen parameters", inspection, InitializerInfo::Role::frozen);
  print_initializers("Optimizer state", inspection, InitializerInfo::Role::optimizer_state);
  print_initializers("Running statistics", inspection, InitializerInfo::Role::statistic);
  print_initializers("Buffers", inspection, InitializerInfo::Role::buffer);
  print_initializers("Constants", inspection, InitializerInfo::Role::constant);

  std::vector<Row> ops;
  ops.reserve(inspection.ops.size());
  for (const auto& [type, count] : inspection.ops) ops.push_back({type, std::to_string(count)});
  print_section("Ops", ops);

  std::vector<Row> unsupported;
  for (const auto& [type, nodes] : inspection.unsupported_ops) {
    std::string where = fmt::format("node \"{}\"", nodes.front());
    if (nodes.size() > 1) where += fmt::format(" and {} more", nodes.size() - 1);
    unsupported.push_back({type, where});
  }
  print_section("Unsupported ops", unsupported);
  print_sentences("Repairs", inspection.repairs);
  print_sentences("Warnings", inspection.warnings);
}

void print_lineage(const experimental::Lineage& lineage) {
  std::vector<Row> rows = {{"Tensor", lineage.tensor},
                           {"Root weight", lineage.root.empty() ? "none" : lineage.root}};
  if (lineage.is_tied_embedding) rows.back().emplace_back("(a tied embedding)");
  if (!lineage.computed_from.empty()) rows.push_back({"Computed from", lineage.computed_from});
  rows.push_back({"Gradient", lineage.gradient.empty() ? "none" : lineage.gradient});
  print_table(rows);
  print_sentences("Shared with", lineage.views);
  print_sentences("Read by", lineage.readers);
  print_sentences("Optimizer state", lineage.state);
}

void print_plan(const PlanReport& report) {
  std::string text =
      fmt::format("Plan for {}\n{}\n", report.is_training ? "a training step" : "inference",
                  to_string(report.plan));
  if (const auto& schedule = report.schedule) {
    if (report.shows_schedule) {
      text += fmt::format("\nSchedule\n{}\nParts\n{}", schedule->to_string(),
                          schedule->describe_parts());
    }
    for (const std::string& name : report.tensors) text += '\n' + schedule->describe_tensor(name);
  }
  fmt::print("{}", text);
}

void print_epoch(const EpochReport& epoch, int64_t epochs) {
  fmt::print("{}\n", describe_epoch(epoch, epochs));
  // A log or a pipe should get each line when it happens.
  std::fflush(stdout);
}

void print_transcripts(const Transcripts& samples, bool is_ranked) {
  for (size_t sample = 0; sample < samples.size(); ++sample) {
    for (const auto& [path, text] : samples[sample]) {
      fmt::print("{}{}\n",
                 is_ranked ? fmt::format("{}\t{:.4f}\t", sample, path.log_probability) : "", text);
    }
  }
}

void print_profile(const std::optional<Profile>& profile) {
  if (profile) fmt::print("\n{}", to_string(*profile));
}

void print_metrics(const std::map<std::string, double>& metrics) {
  std::vector<Row> rows;
  for (const auto& [name, value] : metrics)
    rows.insert(name == "loss" ? rows.begin() : rows.end(),
                Row{name, fmt::format("{:#.5g}", value)});
  print_table(rows);
}

void print_outputs(const Tensors& outputs, const std::optional<Profile>& profile) {
  std::vector<Row> rows;
  for (const auto& [name, tensor] : outputs) {
    rows.push_back({name, describe_shape(tensor.dtype(), tensor.shape())});
    if (tensor.size() == 1) rows.back().push_back(fmt::format("{:.7g}", tensor.item()));
  }
  print_table(rows);
  print_profile(profile);
}

}  // namespace

std::string describe_epoch(const EpochReport& epoch, int64_t epochs) {
  std::string line = fmt::format("epoch {:{}}/{}  loss {:#.5g}", epoch.epoch,
                                 std::to_string(epochs).size(), epochs, epoch.loss);
  if (epoch.validation_loss) {
    line += fmt::format("  validation loss {:#.5g}", *epoch.validation_loss);
  }
  if (epoch.validation_accuracy) {
    line += fmt::format("  accuracy {:.2f}%", 100 * *epoch.validation_accuracy);
  }
  if (epoch.skipped_steps > 0) line += fmt::format("  {} skipped", epoch.skipped_steps);
  return fmt::format("{}  {:.1f} s", line, epoch.seconds);
}

const Report text_report = {
    .inspection = print_inspection,
    .lineage = print_lineage,
    .plan = print_plan,
    .epoch = print_epoch,
    .history = [](const History& /*already_printed*/,
                  const std::optional<Profile>& profile) { print_profile(profile); },
    .metrics = print_metrics,
    .outputs = print_outputs,
    .transcripts = print_transcripts,
};

}  // namespace taut::cli
