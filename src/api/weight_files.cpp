#include "api/weight_files.hpp"

#include "taut/data.hpp"

namespace taut {

void write_weight_file(const Session& session, const std::string& path,
                       const std::vector<std::string>& names) {
  Tensors tensors;
  const Weights& weights = session.weights();
  for (const std::string& name : names) tensors[name] = *weights.view(weights.own_name(name));
  save_tensors(path, tensors);
}

std::vector<std::string> read_weight_file(Session& session, const std::string& path,
                                          const std::vector<std::string>& names, Match match) {
  Weights& weights = session.weights();
  const Dataset file = Dataset::open(path);
  Shapes shapes = file.shapes();
  std::vector<std::string> common, missing, unknown;
  for (const std::string& name : names) {
    const auto stored = shapes.extract(name);
    (stored ? common : missing).push_back(name);
    const TensorType type = type_of(*weights.view(weights.own_name(name)));
    if (stored && stored.mapped() != type.shape) {
      fail<InputError>("the weight \"{}\" is {}, but in \"{}\" it has the shape {}", name, type,
                       path, to_string(stored.mapped()));
    }
  }
  // One name of a tied weight is enough.
  std::set<std::string> given;
  for (const std::string& name : common) given.insert(weights.own_name(name));
  std::erase_if(missing,
                [&](const std::string& name) { return given.contains(weights.own_name(name)); });
  for (const auto& entry : shapes) unknown.push_back(entry.first);

  std::string mismatch;
  if (!missing.empty()) mismatch += fmt::format("\n  only the model has {}", quoted_list(missing));
  if (!unknown.empty()) mismatch += fmt::format("\n  only the file has {}", quoted_list(unknown));
  if (!mismatch.empty()) {
    mismatch = fmt::format("the weights in \"{}\" are not those of the model{}", path, mismatch);
    require<InputError>(match == Match::any ? missing.empty() || !common.empty()
                                            : match == Match::all_wanted && missing.empty(),
                        "{}", mismatch);
    session.warn(mismatch);
  }
  for (const std::string& name : common)
    weights.write(weights.own_name(name), file.selected({name}).load().at(name));
  return {given.begin(), given.end()};
}

}  // namespace taut
