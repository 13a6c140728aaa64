#include "output_paths.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "taut/data.hpp"

namespace taut::cli {
namespace {

void check_file(const std::string& path, const std::vector<std::string>& endings) {
  check_writable(path);
  if (std::ranges::any_of(endings, [&](const auto& ending) { return path.ends_with(ending); }))
    return;
  throw UsageError(fmt::format(R"("{}" must end in {})", path, fmt::join(endings, " or ")));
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
  for (const auto& path : {flags.save_weights, flags.results}) {
    if (path) check_file(*path, {".safetensors", ".npz"});
  }
  if (flags.profile.trace) check_file(*flags.profile.trace, {".json"});
  std::vector<std::string> paths = {checkpoint_path(flags)};
  for (const auto& path : {flags.output, flags.save_weights, flags.results, flags.profile.trace}) {
    if (!path) continue;
    if (std::ranges::any_of(paths, [&](const auto& other) { return is_same_file(*path, other); })) {
      throw UsageError(fmt::format(R"(two of the files to write are both "{}")", *path));
    }
    paths.push_back(*path);
  }
}

void check_outputs(const RunFlags& flags) {
  if (flags.output) check_file(*flags.output, {".npy", ".npz", ".safetensors"});
  if (flags.profile.trace) check_file(*flags.profile.trace, {".json"});
}

std::string unused_path(std::filesystem::path path) {
  const std::string stem = path.stem();
  for (int number = 2; std::filesystem::exists(path); ++number)
    path.replace_filename(fmt::format("{}.{}.onnx", stem, number));
  return path;
}

}  // namespace taut::cli
