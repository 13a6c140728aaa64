// What a checkpoint says of its run, for those who are about to open it.

#include "session/resuming.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "data/fingerprint.hpp"
#include "options/json.hpp"

namespace taut {
namespace {

/// For a checkpoint that does not name its origin. Repairs and tuning add, rename and drop weights,
/// but they change the shape of none that they keep.
bool has_weights_of(const onnx::Model& checkpoint, const onnx::Model& model) {
  std::map<std::string, Shape> shapes;
  for (const onnx::Initializer& each : checkpoint.graph.initializers) {
    if (const auto* tensor = std::get_if<Tensor>(&each.content))
      shapes[each.name] = tensor->shape();
  }
  bool shares_one = false;
  for (const onnx::Initializer& each : model.graph.initializers) {
    const auto* tensor = std::get_if<Tensor>(&each.content);
    // A new head takes these names for its own.
    if (!tensor || !shapes.contains(each.name) || each.name.starts_with("head.")) continue;
    if (shapes.at(each.name) != tensor->shape()) return false;
    shares_one = true;
  }
  return shares_one;
}

}  // namespace

template <class Options>
Options saved_options(const std::string& recipe) try {
  Options options;
  if (!recipe.empty()) read_options(recipe, options);
  options.takes_recipe = false;
  return options;
} catch (const InputError& error) {
  fail("the checkpoint's recipe is damaged: {}", error.what());
}
template FitOptions saved_options(const std::string& recipe);

TrainerOptions resumed_options(const Model& model) {
  const std::optional<Manifest> manifest = read_manifest(ModelAccess::proto(model));
  // A file may come from anywhere, and must not choose more than a recipe, such as a folder.
  return saved_options<TrainerOptions>(
      manifest ? recipe_of(saved_options<TrainerOptions>(manifest->recipe)) : "");
}

void check_origin(const Model& checkpoint, const Model& model) {
  const onnx::Model &saved = ModelAccess::proto(checkpoint), &named = ModelAccess::proto(model);
  const std::optional<Manifest> manifest = read_manifest(saved);
  require<InputError>(
      manifest.has_value(),
      "\"{}\" is a model, but no checkpoint, so there is nothing to resume\n  hint: "
      "give the checkpoint another path.",
      saved.path);
  const std::string& origin = manifest->origin;
  // A run that goes on from another checkpoint inherits that one's origin.
  const bool matches = origin.empty()
                           ? has_weights_of(saved, named)
                           : origin == fingerprint_of(named) ||
                                 origin == read_manifest(named).value_or(Manifest()).origin;
  require<InputError>(
      matches,
      "the checkpoint \"{0}\" was not trained from \"{1}\", but from a model with "
      "another graph or other weights\n  hint: to train \"{1}\", give it a "
      "checkpoint of its own. To go on with the old run, name \"{0}\" as the model.",
      saved.path, named.path);
}

}  // namespace taut
