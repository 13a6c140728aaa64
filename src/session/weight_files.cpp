#include "session/weight_files.hpp"

#include <algorithm>

#include "base/elements.hpp"
#include "base/paths.hpp"
#include "base/pieces.hpp"
#include "formats/array_files.hpp"
#include "session/earlier_adapters.hpp"
#include "session/peft_weights.hpp"
#include "taut/scratch.hpp"
#include "tune/stored_settings.hpp"

namespace taut {
namespace {

constexpr std::string_view rank_key = "taut.lora.rank", alpha_key = "taut.lora.alpha",
                           tensor_key = "taut.head.tensor", pooling_key = "taut.head.pooling";

/// Returns the settings that decide what the adapters and the head compute from their weights.
Metadata settings_of(const Tuning& tuning) {
  const table::Choices poolings = table::choices(LinearHead::Pooling());
  Metadata settings;
  if (tuning.lora) {
    settings.emplace(rank_key, std::to_string(tuning.lora->rank));
    settings.emplace(alpha_key, fmt::format("{}", *tuning.lora->alpha));
    settings.emplace(settings_key, settings_to_json(tuning));
  }
  if (tuning.head) {
    settings.emplace(tensor_key, tuning.head->tensor);
    settings.emplace(pooling_key, poolings.at(static_cast<size_t>(tuning.head->pooling)));
  }
  return settings;
}

/// A file that does not state a setting is taken on trust.
void require_same(std::string_view key, std::string_view setting, const Metadata& stored,
                  const Metadata& own, const std::string& path) {
  const auto theirs = stored.find(std::string(key)), ours = own.find(std::string(key));
  if (theirs == stored.end() || ours == own.end()) return;
  require<InputError>(theirs->second == ours->second,
                      "the weights in \"{0}\" were trained with {1} {2}, but this trainer has {3}\n"
                      "  hint: open it with {1} {2}.",
                      path, setting, theirs->second, ours->second);
}

void require_same_settings(const ArrayFile& file, const Tuning& tuning, const std::string& path,
                           Match match) {
  const Metadata own = settings_of(tuning);
  require_same(rank_key, "LoRA's rank", file.metadata, own, path);
  require_same(alpha_key, "LoRA's alpha", file.metadata, own, path);
  // A head may be wanted as a start for another one.
  if (match == Match::any) return;
  require_same(tensor_key, "a head on the tensor", file.metadata, own, path);
  require_same(pooling_key, "the head's pooling", file.metadata, own, path);
}

/// Without their adapters, the weights are those from before the training.
void require_adapters_taken(const ArrayFile& file, std::vector<std::string> unknown,
                            const std::string& path) {
  std::erase_if(unknown, [](const std::string& name) { return name.find(".lora_") == name.npos; });
  const auto rank = file.metadata.find(std::string(rank_key));
  if (unknown.empty() || rank == file.metadata.end()) return;
  fail<InputError>(
      "\"{}\" has adapters that this trainer lacks: {}\n  hint: open it with LoRA of rank {} and "
      "the same targets, or open the export, in which they are merged.",
      path, quoted_list(unknown), rank->second);
}

/// Returns the array with its elements changed to `dtype`. Under a budget, a large one lies in a
/// file.
Tensor load_as(const StoredArray& array, DType dtype, const Session& session,
               const std::function<Tensor(const Tensor&)>& change) {
  if (!session.scratch_folder()) return change(array.load());
  Scratch result;
  const int64_t count = element_count(array.shape()), step = stream_bytes / 4;
  for (int64_t first = 0; first < count; first += step)
    result.append(change(array.elements(first, std::min(step, count - first))));
  return std::move(result).to_tensor(dtype, array.shape());
}

/// No load can change a constant, so the model would not compute what the file describes.
void require_same_constants(const ArrayFile& file, const Session& session,
                            const std::string& path) {
  for (const onnx::Initializer& own : session.source().model.graph.initializers) {
    const auto stored = file.arrays.find(own.name);
    if (stored == file.arrays.end() || session.weights().roles().contains(own.name)) continue;
    const DType dtype = own.tensor().dtype();
    const auto change = [&](const Tensor& some) { return cast(some, dtype); };
    require<InputError>(
        identical(load_as(*stored->second, dtype, session, change), own.tensor()),
        "\"{}\" has another value for \"{}\", which the model holds as a constant\n  hint: export "
        "the model with that value, or keep its own with strict=False or --partial-weights.",
        path, own.name);
  }
}

}  // namespace

void require_source_kept(const Session& session, const std::string& path) {
  const onnx::Model& model = session.source().model;
  for (const auto& file : model.files) {
    require<InputError>(file->path() == model.path || !is_same_file(file->path(), path),
                        "\"{}\" holds the weights of \"{}\", which writing it would lose", path,
                        model.path);
  }
}

void load_weight(Session& session, const std::string& name, const StoredArray& array) {
  const DType dtype = session.weights().initial_value(name).dtype();
  const auto change = [&](const Tensor& some) { return convert(some, dtype, name); };
  session.weights().write(name, load_as(array, dtype, session, change));
}

void write_weight_file(const Session& session, const std::string& path,
                       const std::vector<std::string>& names) {
  Tensors tensors;
  const Weights& weights = session.weights();
  for (const std::string& name : names) tensors[name] = *weights.view(weights.own_name(name));
  write_array_file(path, tensors, settings_of(session.source().tuning));
}

std::vector<std::string> read_weight_file(Session& session, const std::string& path,
                                          const std::vector<std::string>& wanted, Match match) {
  if (match == Match::exact && is_folder(path)) return read_peft_weights(session, path, wanted);
  const Weights& weights = session.weights();
  ArrayFile file = open_array_file(path);
  std::vector<std::string> names = wanted;
  if (match == Match::exact && !file.metadata.contains(std::string(rank_key)))
    std::ranges::move(fit_earlier_adapters(session, file.arrays, path), std::back_inserter(names));
  require_same_settings(file, session.source().tuning, path, match);
  Shapes shapes;
  for (const auto& [name, array] : file.arrays) shapes[name] = array->shape();
  std::vector<std::string> common, missing, unknown;
  for (const std::string& name : names) {
    const auto stored = shapes.extract(name);
    (stored ? common : missing).push_back(name);
    const TensorType type = type_of(weights.initial_value(weights.own_name(name)));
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
  if (match == Match::all_wanted) {
    require_adapters_taken(file, unknown, path);
    require_same_constants(file, session, path);
  }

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
  for (const std::string& name : common) file.arrays.at(name)->check();
  for (const std::string& name : common)
    load_weight(session, weights.own_name(name), *file.arrays.at(name));
  return {given.begin(), given.end()};
}

}  // namespace taut
