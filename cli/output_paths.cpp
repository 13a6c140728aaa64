#include "output_paths.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "data.hpp"

namespace taut::cli {
namespace {

void check_file(const std::string& path, const std::vector<std::string>& endings) {
  check_writable(path);
  if (std::ranges::any_of(endings, [&](const auto& ending) { return path.ends_with(ending); }))
    return;
  throw UsageError(fmt::format(R"("{}" must end in {})", path, fmt::join(endings, " or ")));
}

using Paths = std::vector<std::optional<std::string>>;

Paths inputs_of(const JobFlags& job, const std::vector<std::string>& more_data = {}) {
  Paths paths = {job.model};
  for (const auto* arguments : {&job.data, &more_data}) {
    for (const std::string& argument : *arguments) paths.emplace_back(data_file(argument).path);
  }
  return paths;
}

void check_distinct(const Paths& outputs, const Paths& inputs) {
  for (auto path = outputs.begin(); path != outputs.end(); ++path) {
    const auto is_it = [&](const auto& other) {
      return *path && other && is_same_file(**path, *other);
    };
    if (std::any_of(outputs.begin(), path, is_it))
      throw UsageError(fmt::format(R"(two of the files to write are both "{}")", **path));
    if (std::ranges::any_of(inputs, is_it))
      throw UsageError(fmt::format(
          R"("{}" is a file that this command reads, so writing it would lose that)", **path));
  }
}

}  // namespace

bool is_same_file(const std::string& a, const std::string& b) {
  return std::filesystem::weakly_canonical(std::filesystem::absolute(a)) ==
         std::filesystem::weakly_canonical(std::filesystem::absolute(b));
}

std::string checkpoint_path(const TrainFlags& flags) {
  if (flags.checkpoint) return *flags.checkpoint;
  std::filesystem::path path = flags.output ? std::filesystem::path(*flags.output)
                                            : std::filesystem::path(flags.job.model).filename();
  if (!flags.output && path.string().ends_with(".checkpoint.onnx")) return path;
  return path.replace_extension(".checkpoint.onnx");
}

void check_outputs(const TrainFlags& flags) {
  if (flags.output) check_writable(*flags.output);
  for (const auto& path : {flags.save_weights, flags.save_adapters, flags.results}) {
    if (path) check_file(*path, {".safetensors", ".npz"});
  }
  if (flags.profile.trace) check_file(*flags.profile.trace, {".json"});
  const Paths outputs = {flags.output,        flags.best,    flags.save_weights,
                         flags.save_adapters, flags.results, flags.profile.trace,
                         flags.report,        flags.log};
  Paths inputs = inputs_of(flags.job, flags.validation);
  inputs.insert(inputs.end(), {flags.load_weights, flags.load_adapters});
  check_distinct(outputs, inputs);
  // A checkpoint may be its own model.
  inputs.erase(inputs.begin());
  Paths with_checkpoint = outputs;
  with_checkpoint.emplace_back(checkpoint_path(flags));
  check_distinct(with_checkpoint, inputs);
}

void check_outputs(const PlanFlags& flags) {
  if (flags.report) check_writable(*flags.report);
  check_distinct({flags.report}, inputs_of(flags.job));
}

void check_outputs(const RunFlags& flags) {
  if (flags.output) check_file(*flags.output, {".npy", ".npz", ".safetensors"});
  if (flags.profile.trace) check_file(*flags.profile.trace, {".json"});
  check_distinct({flags.output, flags.profile.trace}, inputs_of(flags.job));
}

std::string unused_path(std::filesystem::path path) {
  const std::string stem = path.stem();
  for (int number = 2; std::filesystem::exists(path); ++number)
    path.replace_filename(fmt::format("{}.{}.onnx", stem, number));
  return path;
}

}  // namespace taut::cli
