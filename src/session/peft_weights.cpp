#include "session/peft_weights.hpp"

#include <algorithm>

#include "base/elements.hpp"
#include "base/pieces.hpp"
#include "data/inputs.hpp"
#include "formats/peft.hpp"
#include "import/lowering.hpp"
#include "import/preparation/model_editor.hpp"
#include "import/preparation/pytorch.hpp"
#include "session/weight_files.hpp"
#include "tune/stored_settings.hpp"

namespace taut {
namespace {

using Names = std::vector<std::string>;

/// An adapter as PEFT sees it.
struct Module {
  const Adapter* adapter;
  /// PEFT takes an embedding for a product with one-hot rows, so its A is Taut's B transposed.
  bool is_embedding;
  /// PEFT adapts only one of the modules that share a table, and one matrix for each module.
  bool is_portable;
};

bool gathers(const Reader& reader) { return is_op(*reader.node, "Gather") && reader.slot == 0; }

/// Returns the tables that are also a product's weight. PEFT would train two copies of such a one.
Names tied_tables(const Session& session) {
  onnx::Model model = session.source().model;
  const ModelEditor editor(model);
  Names tables;
  for (const onnx::Initializer* weight : editor.floats()) {
    const std::vector<Reader> readers = editor.final_readers(weight->name);
    if (std::ranges::any_of(readers, gathers) && std::ranges::any_of(readers, is_kernel))
      tables.push_back(weight->name);
  }
  return tables;
}

std::map<std::string, Module> modules_of(const Session& session) {
  onnx::Model model = session.source().model;
  const ModelEditor editor(model);
  std::map<std::string, Module> modules;
  for (const Adapter& adapter : session.source().tuning.adapters) {
    const std::vector<Reader> readers = editor.final_readers(adapter.b);
    const bool is_embedding = std::ranges::any_of(readers, gathers);
    const bool is_portable = (!is_embedding || std::ranges::all_of(readers, gathers)) &&
                             session.weights().initial_value(adapter.a).shape().size() == 2;
    const auto [module, is_new] = modules.emplace(adapter.a.substr(0, adapter.a.rfind(".lora_A")),
                                                  Module{&adapter, is_embedding, is_portable});
    module->second.is_portable &= is_new;
  }
  return modules;
}

void require_portable(const std::string& name, const Module& module) {
  require<UnsupportedError>(
      module.is_portable && !is_made_up(name) && name.find('/') == name.npos,
      "the adapter of \"{}\" has no counterpart in PEFT, since that weight is tied, is a stack of "
      "matrices or has lost its layer's name\n  hint: leave it out of LoRA's targets, or keep the "
      "adapters in a safetensors file.",
      name);
}

/// Returns the matrix times `factor`, perhaps transposed, in the corner of a matrix of zeros.
Tensor placed(const Tensor& x, bool transposes, double factor, const TensorType& type) {
  Tensor result(type.dtype, type.shape);
  const MutableElements out(result);
  const int64_t columns = x.size() / x.shape()[0];
  for (int64_t i = 0; i < x.size(); ++i) {
    const int64_t row = i / columns, column = i % columns;
    out.set_real(transposes ? column * type.shape[1] + row : row * type.shape[1] + column,
                 factor * Elements(x).real(i));
  }
  return result;
}

Tensor transposed(const Tensor& x) {
  return placed(x, true, 1, {x.dtype(), {x.shape()[1], x.shape()[0]}});
}

/// Returns the shape that the adapted weight has in the user's model, or none if it is packed.
Shape weight_shape(const Adapter& adapter, const PreparedModel& source) {
  const auto& narrow = source.tuning.narrow_weights;
  const auto held = std::ranges::find(narrow, adapter.weight, &NarrowWeight::weight);
  const auto info =
      std::ranges::find(source.initializers, held == narrow.end() ? adapter.weight : held->values,
                        &InitializerInfo::name);
  return info == source.initializers.end() || info->dtype == DType::u8 ? Shape() : info->shape;
}

PeftContents::Pair in_peft_shapes(const Module& module, const Session& session) {
  const Adapter& adapter = *module.adapter;
  const Tensor a = *session.weights().view(adapter.a), b = *session.weights().view(adapter.b);
  if (module.is_embedding) return {transposed(b), transposed(a), true};
  Shape of_a = weight_shape(adapter, session.source()), of_b(of_a.size(), 1);
  if (of_a.size() <= 2 || of_a[0] != b.shape()[0]) return {a, b};
  // A convolution's adapter is two convolutions, of which the second has a window of one.
  of_b[0] = of_a[0];
  of_a[0] = of_b[1] = a.shape()[0];
  return {a.reshaped(of_a), b.reshaped(of_b)};
}

/// PEFT saves and loads whole modules.
void require_whole_module(const std::string& weight, const Names& names, const Session& session) {
  const auto is_left_out = [&](const std::string& other) {
    return owner_of(other) == owner_of(weight) && std::ranges::count(names, other) == 0;
  };
  require<UnsupportedError>(
      !is_made_up(weight) && !owner_of(weight).empty() &&
          std::ranges::none_of(session.weights().names(), is_left_out),
      "\"{}\" is trained beside the adapters, but PEFT holds only whole layers under their own "
      "names\n  hint: keep the adapters in a safetensors file.",
      weight);
}

std::string task_of(const PreparedModel& source) {
  if (source.tuning.head || !source.has_tensor("logits")) return "";
  // PEFT has no kind for a model whose encoder takes sound or pictures.
  if (source.has_tensor("decoder_input_ids"))
    return source.has_tensor("input_ids") ? "SEQ_2_SEQ_LM" : "";
  return source.has_tensor("past_key_values.0.key") ? "CAUSAL_LM" : "";
}

void require_fit(const std::string& name, const Module& module, const PeftAdapter& stored,
                 const Weights& weights) {
  require_portable(name, module);
  const Shape a = weights.initial_value(module.adapter->a).shape();
  const Shape b = weights.initial_value(module.adapter->b).shape();
  const int64_t rank = stored.a->shape()[0];
  const int64_t inputs = module.is_embedding ? b[0] : a[1];
  const int64_t outputs = module.is_embedding ? a[1] : b[0];
  require<InputError>(
      stored.is_embedding == module.is_embedding &&
          element_count(stored.a->shape()) == rank * inputs &&
          element_count(stored.b->shape()) == rank * outputs && stored.b->shape()[0] == outputs,
      "the layer \"{}\" has {} inputs and {} outputs, but its adapter's A is {} and its B is {}",
      name, inputs, outputs, to_string(stored.a->shape()), to_string(stored.b->shape()));
  require<InputError>(rank <= a[0],
                      "the adapter of \"{0}\" has rank {1}, but this trainer's has {2}\n  hint: "
                      "open it with LoRA's rank {1}.",
                      name, rank, a[0]);
}

/// Maps the session's names to the folder's entries.
template <class Entry>
std::map<std::string, Entry> by_own_names(const std::map<std::string, Entry>& stored,
                                          const Names& names) {
  std::map<std::string, Entry> matched;
  Names unknown;
  for (const auto& [name, entry] : stored) {
    const std::string own = match_peft_name(name, names);
    if (own.empty() || !matched.emplace(own, entry).second) unknown.push_back(name);
  }
  require<InputError>(unknown.empty(),
                      "it has trained {}, which this model lacks or does not train\n  hint: give "
                      "the folder as adapters= or --load-adapters with no other settings for LoRA, "
                      "so that its own apply.",
                      quoted_list(unknown));
  return matched;
}

bool are_equal(const StoredArray& a, const StoredArray& b) {
  bool is_same = a.shape() == b.shape();
  const int64_t size = element_count(a.shape()), step = stream_bytes / 8;
  for (int64_t first = 0; is_same && first < size; first += step) {
    const int64_t count = std::min(step, size - first);
    is_same = identical(a.elements(first, count), b.elements(first, count));
  }
  return is_same;
}

/// A tied table can be loaded only if the folder has the same values for it and for the head.
StoredArrays without_tied_head(StoredArrays trained, const Session& session) {
  const Names tied = tied_tables(session);
  const auto table = std::ranges::find_if(
      trained, [&](const auto& each) { return !match_peft_name(each.first, tied).empty(); });
  const auto head = trained.find("lm_head.weight");
  const bool has_table = table != trained.end(), has_head = head != trained.end() && head != table;
  if (tied.empty() || (!has_table && !has_head)) return trained;
  require<UnsupportedError>(
      has_table && has_head && are_equal(*table->second, *head->second),
      "PEFT has trained the embedding and the head apart, but this model ties them in \"{}\"\n  "
      "hint: merge the adapters in PEFT, and save the model with tie_word_embeddings=False.",
      tied[0]);
  trained.erase(head);
  return trained;
}

void require_same_base(const StoredArrays& frozen, const Weights& weights) {
  for (const auto& [name, array] : frozen) {
    const std::string own = match_peft_name(name, weights.names());
    if (own.empty()) continue;
    const Tensor value = *weights.view(weights.own_name(own));
    bool is_same = array->shape() == value.shape();
    const int64_t width = size_of(value.dtype());
    read_in_pieces(is_same ? bytes_of(value) : "", [&](std::string_view piece, int64_t at) {
      const Tensor theirs = array->elements(at / width, std::ssize(piece) / width);
      is_same &= bytes_of(cast(theirs, value.dtype())) == piece;
    });
    require<InputError>(is_same, "it was trained on a model with another \"{}\"", own);
  }
}

}  // namespace

void write_peft_weights(const Session& session, const std::string& folder, const Names& names) {
  const PreparedModel& source = session.source();
  const LoRA& lora = *source.tuning.lora;
  PeftContents contents = {.rank = lora.rank,
                           .alpha = *lora.alpha,
                           .dropout = lora.dropout,
                           .task = task_of(source),
                           .metadata = {{settings_key, settings_to_json(source.tuning)}}};
  std::set<std::string> others(names.begin(), names.end());
  for (const auto& [name, module] : modules_of(session)) {
    require_portable(name, module);
    const Adapter& adapter = *module.adapter;
    contents.adapters[name] = in_peft_shapes(module, session);
    contents.is_transposed |= adapter.is_transposed && adapter.weight == name + ".weight";
    others.erase(adapter.a), others.erase(adapter.b);
  }
  const Weights& weights = session.weights();
  const Names tied = tied_tables(session);
  for (const std::string& name : others) {
    const Tensor value = *weights.view(name);
    const bool is_statistic = weights.roles().at(name) == Role::statistic;
    if (is_statistic && identical(value, weights.initial_value(name))) continue;
    require_whole_module(name, names, session);
    require<UnsupportedError>(
        std::ranges::count(tied, name) == 0,
        "\"{}\" is trained beside the adapters, but PEFT would not tie the head "
        "to it\n  hint: keep the adapters in a safetensors file.",
        name);
    contents.trained[name] = value;
  }
  write_peft(folder, contents);
}

Names read_peft_weights(Session& session, const std::string& folder, const Names& names) {
  const PeftFolder peft = read_peft(folder);
  const std::map<std::string, Module> modules = modules_of(session);
  Weights& weights = session.weights();
  std::map<std::string, PeftAdapter> adapters;
  StoredArrays trained;
  try {
    adapters = by_own_names(peft.adapters, keys_of(modules));
    trained = by_own_names(without_tied_head(peft.trained, session), names);
    for (const auto& [name, stored] : adapters)
      require_fit(name, modules.at(name), stored, weights);
    for (const auto& [name, array] : trained) {
      const TensorType type = type_of(weights.initial_value(name));
      require<InputError>(array->shape() == type.shape, "it has \"{}\" in the shape {}, not as {}",
                          name, to_string(array->shape()), type);
    }
    require_same_base(peft.frozen, weights);
  } catch (Error& error) {
    add_context(error, fmt::format("cannot load the adapters in \"{}\"", folder));
    throw;
  }

  Names loaded;
  const auto set = [&](const std::string& name, const Tensor& value) {
    weights.write(loaded.emplace_back(name), value);
  };
  const LoRA& lora = *session.source().tuning.lora;
  for (const auto& [name, module] : modules) {
    const std::string &a = module.adapter->a, &b = module.adapter->b;
    const TensorType of_a = type_of(weights.initial_value(a));
    const TensorType of_b = type_of(weights.initial_value(b));
    if (!adapters.contains(name)) {
      set(b, Tensor(of_b.dtype, of_b.shape));
      continue;
    }
    const PeftAdapter& stored = adapters.at(name);
    const bool swaps = module.is_embedding;
    const double factor = stored.scale / (*lora.alpha / static_cast<double>(lora.rank));
    set(a, placed((swaps ? stored.b : stored.a)->load(), swaps, 1, of_a));
    set(b, placed((swaps ? stored.a : stored.b)->load(), swaps, factor, of_b));
  }
  for (const auto& [name, array] : trained)
    load_weight(session, name, *array), loaded.push_back(name);
  return loaded;
}

}  // namespace taut
