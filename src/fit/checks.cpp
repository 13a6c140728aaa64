#include "fit/checks.hpp"

#include <filesystem>

#include "base/errors.hpp"
#include "base/file.hpp"
#include "base/paths.hpp"
#include "formats/file_kind.hpp"
#include "options/json.hpp"

namespace taut {
namespace {

bool holds_arrays(const std::string& path) {
  std::error_code unreachable;
  if (!std::filesystem::is_regular_file(path, unreachable)) return false;
  const FileKind kind = kind_of(File::open(path).head(file_kind_bytes));
  return kind == FileKind::npy || kind == FileKind::zip || kind == FileKind::safetensors;
}

}  // namespace

void check_options(const FitOptions& options) {
  validated(options);
  require<InputError>(options.checkpoint || options.checkpoint_every == 0,
                      "checkpoint_every needs the path of a checkpoint");
  require<InputError>(!options.validation || !options.validation_stream,
                      "give either validation or validation_stream");
  const EarlyStopping rule = options.early_stopping.value_or(EarlyStopping());
  require<InputError>(rule.patience >= 1, "patience must be at least 1, but is {}", rule.patience);
}

void check_paths(const FitOptions& options, const std::string& model) {
  std::vector<std::pair<std::string_view, std::string>> taken;
  const auto take = [&](std::string_view role, const std::optional<std::string>& path) {
    if (!path) return;
    for (const auto& [other, its_path] : taken)
      require<InputError>(!is_same_file(*path, its_path), "\"{}\" cannot be both the {} and the {}",
                          *path, other, role);
    require<InputError>(role == "model" || !holds_arrays(*path),
                        "\"{}\" holds arrays, which writing the {} would lose", *path, role);
    taken.emplace_back(role, *path);
  };
  const std::optional<std::string> best = options.early_stopping.value_or(EarlyStopping()).best;
  if (!model.empty()) take("model", model);
  if (!options.checkpoint || model.empty() || !is_same_file(model, *options.checkpoint))
    take("checkpoint", options.checkpoint);
  take("best model", best), take("log", options.log), take("report", options.report);
  if (options.checkpoint) check_writable(*options.checkpoint);
  if (best) check_writable(*best, true);
}

}  // namespace taut
