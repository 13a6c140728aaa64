#include "api/weight_files.hpp"

#include "taut/data.hpp"

namespace taut {

void write_weight_file(const Session& session, const std::string& path) {
  Tensors tensors;
  for (const std::string& name : session.weights().names())
    tensors[name] = *session.weights().view(name);
  save_tensors(path, tensors);
}

void read_weight_file(Session& session, const std::string& path, bool strict) {
  Weights& weights = session.weights();
  const Dataset file = Dataset::open(path);
  Shapes shapes = file.shapes();
  std::vector<std::string> common, missing, unknown;
  for (const std::string& name : weights.names()) {
    const auto stored = shapes.extract(name);
    (stored ? common : missing).push_back(name);
    const TensorType type = type_of(*weights.view(name));
    if (stored && stored.mapped() != type.shape) {
      fail<InputError>("the weight \"{}\" is {}, but in \"{}\" it has the shape {}", name, type,
                       path, to_string(stored.mapped()));
    }
  }
  for (const auto& entry : shapes) unknown.push_back(entry.first);

  std::string mismatch;
  if (!missing.empty()) mismatch += fmt::format("\n  only the model has {}", quoted_list(missing));
  if (!unknown.empty()) mismatch += fmt::format("\n  only the file has {}", quoted_list(unknown));
  if (!mismatch.empty()) {
    mismatch = fmt::format("the weights in \"{}\" are not those of the model{}", path, mismatch);
    require<InputError>(missing.empty() || (!strict && !common.empty()), "{}", mismatch);
    session.warn(mismatch);
  }
  for (const std::string& name : common) weights.write(name, file.selected({name}).load().at(name));
}

}  // namespace taut
