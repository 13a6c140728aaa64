// What a checkpoint says of its run, for those who are about to open it.

#include <algorithm>

#include "base/errors.hpp"
#include "data/fingerprint.hpp"
#include "formats/peft.hpp"
#include "options/json.hpp"
#include "session/checkpoint.hpp"
#include "taut/trainer.hpp"

namespace taut {
namespace {

/// Guesses whether a checkpoint that names no origin came from the model. Repairs and tuning add,
/// rename and drop weights, but they change the shape of none that they keep.
bool has_weights_of(const onnx::Model& checkpoint, const Tuning& tuning, const onnx::Model& model) {
  std::map<std::string, Shape> shapes;
  for (const onnx::Initializer& each : checkpoint.graph.initializers) {
    if (const auto* tensor = std::get_if<Tensor>(&each.content))
      shapes[each.name] = tensor->shape();
  }
  bool shares_one = false;
  for (const onnx::Initializer& each : model.graph.initializers) {
    const auto* tensor = std::get_if<Tensor>(&each.content);
    shares_one |= std::ranges::count(tuning.narrow_weights, each.name, &NarrowWeight::weight) > 0;
    // A new head takes these names for its own.
    if (!tensor || !shapes.contains(each.name) || each.name.starts_with("head.")) continue;
    if (shapes.at(each.name) != tensor->shape()) return false;
    shares_one = true;
  }
  return shares_one;
}

}  // namespace

TrainerOptions resumed_options(const Model& model) {
  const std::optional<Manifest> manifest = read_manifest(ModelAccess::proto(model));
  return from_recipe<TrainerOptions>(manifest ? manifest->recipe : "");
}

void check_origin(const Model& checkpoint, const Model& model,
                  const std::vector<std::string>& weight_files) {
  const onnx::Model &saved = ModelAccess::proto(checkpoint), &named = ModelAccess::proto(model);
  const std::optional<Manifest> manifest = read_manifest(saved);
  require<InputError>(
      manifest.has_value(),
      "\"{}\" is a model, but no checkpoint, so there is nothing to resume\n  hint: "
      "give the checkpoint another path.",
      saved.path);
  const RunOrigin& origin = manifest->origin;
  const bool matches = origin.checkpoint == checkpoint_mark(named) ||
                       (origin.model.empty() ? has_weights_of(saved, manifest->tuning, named)
                                             : origin.model == ModelFingerprint(named).text());
  require<InputError>(
      matches,
      "the checkpoint \"{0}\" was not trained from \"{1}\", but from a model with "
      "another graph or other weights\n  hint: to train \"{1}\", give it a "
      "checkpoint of its own. To go on with the old run, name \"{0}\" as the model.",
      saved.path, named.path);
  for (const std::string& path : weight_files) {
    require<InputError>(
        origin.model.empty() ||
            std::ranges::count(origin.weights, fingerprint_of_file(adapter_file(path))) > 0,
        "the checkpoint \"{}\" did not start from the weights in \"{}\"\n  hint: to train those, "
        "give them a checkpoint of their own. To go on with the old run, leave them out.",
        saved.path, path);
  }
}

}  // namespace taut
