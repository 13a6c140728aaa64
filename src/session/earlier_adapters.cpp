#include "session/earlier_adapters.hpp"

#include <algorithm>

#include "tune/adapters.hpp"
#include "tune/layers.hpp"
#include "tune/node_builder.hpp"

namespace taut {

std::vector<std::string> fit_earlier_adapters(const Session& session, StoredArrays& arrays,
                                              const std::string& path) {
  const PreparedModel& source = session.source();
  const std::vector<Adapter>& adapters = source.tuning.adapters;
  if (!source.tuning.lora) return {};
  onnx::Model model = source.model;
  std::vector<InitializerInfo> initializers = source.initializers;
  const auto first_value = [&](const std::string& name) {
    return recorded_initializer(model, name).tensor();
  };
  const auto reset = [&](const std::string& name, const Tensor& value) {
    arrays[name] = std::make_shared<StoredArray>(name, value);
  };

  std::vector<std::string> changed;
  for (const Layer& layer : find_layers({model, initializers, std::nullopt})) {
    if (layer.is_quantized) continue;
    const auto own = std::ranges::find(adapters, layer.weight, &Adapter::weight);
    const bool has_own = own != adapters.end();
    const std::string a = has_own ? own->a : layer.path + ".lora_A.weight";
    const std::string b = has_own ? own->b : layer.path + ".lora_B.weight";
    if (arrays.contains(a) && arrays.contains(b)) {
      const auto role = source.module.roles.find(layer.weight);
      const bool has_no_place =
          has_own
              ? layer.shape.size() > 2 &&
                    (own->is_transposed || arrays.at(b)->shape() != first_value(b).shape())
              : role != source.module.roles.end() && role->second == InitializerInfo::Role::frozen;
      if (!has_no_place ||
          (layer.shape.size() > 2 &&
           arrays.at(b)->shape() != Shape{layer.shape[0], source.tuning.lora->rank}))
        continue;
      const std::optional<Tensor> sum =
          adapted(first_value(layer.weight), arrays.at(a)->load(), arrays.at(b)->load(),
                  layer.shape.size() == 2 && layer.matrices.is_transposed, *source.tuning.lora,
                  layer.dtype, session.scratch_folder());
      if (!sum) continue;
      arrays.erase(a), arrays.erase(b);
      reset(changed.emplace_back(layer.weight), *sum);
    } else if (arrays.contains(a) || arrays.contains(b) || !layer.has_other_readers) {
      continue;
    }
    if (!has_own) continue;
    reset(a, first_value(a));
    reset(b, Tensor(first_value(b).dtype(), first_value(b).shape()));
  }
  if (!changed.empty()) {
    session.warn(fmt::format(
        "the adapters for {} in \"{}\" are added into those weights, so a checkpoint or an export "
        "will hold them, but a file of adapters will not",
        quoted_list(changed), path));
  }
  return changed;
}

}  // namespace taut
