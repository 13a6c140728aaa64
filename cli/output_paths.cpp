#include "output_paths.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "data.hpp"

namespace taut::cli {
namespace {

void check_file(const std::string& path, const std::vector<std::string>& endings) {
  check_writable(path, endings.back() == "/");
  if (std::ranges::any_of(endings, [&](const auto& ending) { return path.ends_with(ending); }))
    return;
  throw UsageError(fmt::format(R"("{}" must end in {})", path, fmt::join(endings, " or ")));
}

std::filesystem::path without_slash(const std::filesystem::path& path) {
  return path.has_filename() ? path : path.parent_path();
}

using Paths = std::vector<std::optional<std::string>>;

/// Returns the files of a folder that may hold its model. Anything but a folder has none.
Paths model_files_in(const std::filesystem::path& folder) {
  Paths paths;
  for (const std::filesystem::path& place : {folder, folder / "onnx"}) {
    std::error_code no_folder;
    for (const auto& entry : std::filesystem::directory_iterator(place, no_folder)) {
      const std::string name = entry.path().filename();
      if (name.find("model") != name.npos && name != "adapter_model.safetensors")
        paths.emplace_back(entry.path());
    }
  }
  return paths;
}

void check_model_path(const ModelFlags& model, const std::string& output) {
  check_writable(output, true);
  if (output.ends_with(".safetensors") && std::filesystem::is_directory(model.path)) {
    throw UsageError(fmt::format(
        R"("{}" would be an ONNX file; for safetensors, name a folder that ends in /)", output));
  }
}

/// The files that a command uses, by where their names lead. They need not exist.
class UsedFiles {
 public:
  /// The caller adds the model.
  explicit UsedFiles(const JobFlags& job) {
    read_data(job.data);
    read({job.config.path, named_adapters(job)});
  }
  UsedFiles() = default;

  void read(const Paths& paths) {
    for (const auto& path : paths) {
      if (path) is_written_.emplace(resolved(*path), false);
    }
  }
  void read_data(const std::vector<std::string>& arguments) {
    for (const std::string& argument : arguments) read({data_file(argument).path});
  }

  void read_model(const std::string& path) {
    read({path});
    read(model_files_in(path));
  }

  /// A model that goes into a folder takes the place of the one there, or of what that links to.
  void write_model(const std::optional<std::string>& path) {
    write({path});
    if (!path) return;
    for (const auto& file : model_files_in(*path)) {
      const auto used = is_written_.find(resolved(*file));
      if (used != is_written_.end() && !used->second) write({file});
    }
  }

  /// Throws UsageError for a file that is in use already.
  void write(const Paths& paths) {
    for (const auto& path : paths) {
      if (!path) continue;
      const auto [file, is_new] = is_written_.emplace(resolved(*path), true);
      if (is_new) continue;
      if (file->second)
        throw UsageError(fmt::format(R"(two of the files to write are both "{}")", *path));
      throw UsageError(fmt::format(
          R"("{}" is a file that this command reads, so writing it would lose that)", *path));
    }
  }

 private:
  static std::filesystem::path resolved(const std::string& path) {
    return without_slash(std::filesystem::weakly_canonical(std::filesystem::absolute(path)));
  }

  std::map<std::filesystem::path, bool> is_written_;
};

}  // namespace

std::optional<std::string> named_adapters(const JobFlags& job) {
  const auto flag = job.given.find("load-adapters");
  return flag == job.given.end() ? std::nullopt : std::optional(flag->second.back());
}

std::string last_name_of(const std::string& path) {
  return without_slash(std::filesystem::absolute(path).lexically_normal()).filename();
}

std::string checkpoint_path(const TrainFlags& flags, const FitOptions& named) {
  if (named.checkpoint) return *named.checkpoint;
  // A folder's name has no extension, whatever dots it has.
  if (flags.output && flags.output->ends_with('/'))
    return without_slash(*flags.output).string() + ".checkpoint.onnx";
  const std::string& model = flags.job.model.path;
  std::filesystem::path path = flags.output.value_or(last_name_of(model));
  if (!flags.output && std::filesystem::is_directory(model)) return path += ".checkpoint.onnx";
  if (!flags.output && path.string().ends_with(".checkpoint.onnx")) return path;
  return path.replace_extension(".checkpoint.onnx");
}

void check_outputs(const TrainFlags& flags, const FitOptions& named) {
  if (flags.output) check_model_path(flags.job.model, *flags.output);
  for (const auto& path : {flags.save_weights, flags.results}) {
    if (path) check_file(*path, {".safetensors", ".npz"});
  }
  if (flags.save_adapters) check_file(*flags.save_adapters, {".safetensors", ".npz", "/"});
  if (flags.profile.trace) check_file(*flags.profile.trace, {".json"});
  UsedFiles files(flags.job);
  files.read_data(flags.validation);
  files.read({flags.load_weights});
  // The checkpoint is noted before the model, since it may be the same file.
  files.write({checkpoint_path(flags, named)});
  files.read_model(flags.job.model.path);
  files.write_model(flags.output);
  files.write_model(named.early_stopping->best);
  files.write({flags.save_weights, flags.save_adapters, flags.results, flags.profile.trace,
               named.report, named.log});
}

void check_outputs(const PlanFlags& flags) {
  if (flags.report) check_writable(*flags.report);
  UsedFiles files(flags.job);
  files.read_model(flags.job.model.path);
  files.write({flags.report});
}

void check_outputs(const ExportFlags& flags) {
  check_model_path(flags.model, flags.output);
  UsedFiles files;
  files.read_model(flags.model.path);
  files.read({flags.options.adapters});
  files.write_model(flags.output);
}

void check_outputs(const RunFlags& flags) {
  if (flags.output) check_file(*flags.output, {".csv", ".tsv", ".npy", ".npz", ".safetensors"});
  if (flags.profile.trace) check_file(*flags.profile.trace, {".json"});
  UsedFiles files(flags.job);
  files.read_model(flags.job.model.path);
  files.write({flags.output, flags.profile.trace});
}

std::string unused_path(std::filesystem::path path) {
  const std::string stem = path.stem();
  for (int number = 2; std::filesystem::exists(path); ++number)
    path.replace_filename(fmt::format("{}.{}.onnx", stem, number));
  return path;
}

}  // namespace taut::cli
