#include "session/checkpoint.hpp"

#include <algorithm>

#include "base/pieces.hpp"
#include "data/fingerprint.hpp"
#include "data/inputs.hpp"
#include "formats/data_record.hpp"
#include "formats/folders/model_folder.hpp"
#include "ir/names.hpp"
#include "ops/narrow_map.hpp"
#include "taut/scratch.hpp"

namespace taut {
namespace {

using enum InitializerInfo::Role;

/// Whether the state means the same to this optimizer. A file with no manifest is taken on trust.
bool takes_state(const Checkpoint& checkpoint, const TrainerOptions& options) {
  return options.resume &&
         (!checkpoint.manifest ||
          checkpoint.manifest->optimizer == Settings(options.optimizer).kind_of_state());
}

void require_all_stored(const Checkpoint& checkpoint) {
  for (const auto& [name, role] : checkpoint.manifest->roles) {
    require(role != optimizer_state || checkpoint.optimizer_state.contains(name),
            "the checkpoint has lost its tensor \"{}\", perhaps to a tool that removes unused "
            "initializers\n  hint: without resuming, its weights can still be trained.",
            name);
  }
}

/// Takes a piece of state and its scales out of `left`.
NarrowTensor take_state(Tensors& left, const std::string& name, const TensorType& weight) {
  NarrowTensor stored = {left.extract(name).mapped()};
  const DType dtype = stored.codes.dtype();
  const bool is_narrowed = weight.dtype == DType::f32 && is_narrow(dtype);
  require(stored.codes.shape() == weight.shape && (dtype == weight.dtype || is_narrowed),
          "the checkpoint's \"{}\" is {}, but its weight is {}", name, type_of(stored.codes),
          weight);
  if (has_scales(dtype)) {
    const auto scales = left.extract(prefixed(prefix::scales, name));
    require(scales && type_of(scales.mapped()) == scales_type(weight.shape),
            "the checkpoint's \"{}\" needs its scales, \"{}\" of the type {}", name,
            prefixed(prefix::scales, name), scales_type(weight.shape));
    stored.scales = scales.mapped();
  }
  return stored;
}

/// Works on a few rows at a time, and leaves a large result in a file, so that a budget holds.
NarrowTensor converted(const NarrowTensor& x, DType dtype) {
  if (x.codes.dtype() == dtype) return x;
  constexpr int64_t piece_elements = 1 << 16;
  const Shape& shape = x.codes.shape();
  const Shape blocks = scales_type(shape).shape;
  const int64_t columns = row_length(shape), step = ceil_div(piece_elements, columns);
  Scratch codes, scales;
  for (int64_t first = 0; first < blocks[0]; first += step) {
    const auto rows_of = [&](const Tensor& whole, int64_t width) {
      Tensor rows(whole.dtype(), {std::min(step, blocks[0] - first), width});
      const int64_t start = first * width * size_of(whole.dtype());
      copy_in_pieces(bytes_of(whole).substr(start, rows.byte_size()), rows.mutable_data());
      return rows;
    };
    NarrowTensor piece = {rows_of(x.codes, columns)};
    if (has_scales(x.codes.dtype())) piece.scales = rows_of(x.scales, blocks[1]);
    piece = {decode(piece)};
    if (is_narrow(dtype))
      piece = encode(piece.codes, dtype, {static_cast<uint32_t>(first * columns), columns});
    codes.append(piece.codes);
    if (has_scales(dtype)) scales.append(piece.scales);
  }
  return {std::move(codes).to_tensor(dtype, shape),
          has_scales(dtype) ? std::move(scales).to_tensor(DType::f32, blocks) : Tensor()};
}

}  // namespace

std::map<std::string, int64_t> stored_updates(const Checkpoint& checkpoint,
                                              const TrainerOptions& options,
                                              const std::vector<std::string>& parameters) {
  const Tensors& state = checkpoint.optimizer_state;
  const bool is_taken = takes_state(checkpoint, options);
  std::map<std::string, int64_t> updates;
  for (const std::string& weight : parameters) {
    const auto stored = state.find(prefixed(prefix::step, weight));
    if (!is_taken || stored == state.end()) {
      // PopART counts no steps for SGD. Its velocity has still seen a first one.
      const auto has = [&](std::string_view kind) {
        return state.contains(prefixed(kind, weight));
      };
      updates[weight] = is_taken && std::ranges::any_of(prefix::optimizer_state, has);
      continue;
    }
    const double count = stored->second.size() == 1 ? stored->second.item() : -1;
    require(0 <= count && count < 0x1p60, "the checkpoint's \"{}\" is not a count", stored->first);
    updates[weight] = static_cast<int64_t>(count);
  }
  return updates;
}

void restore_state(Session& session, const TrainerOptions& options,
                   const HostOptimizer& optimizer) {
  const Checkpoint& checkpoint = session.source().checkpoint;
  const bool is_taken = takes_state(checkpoint, options);
  if (is_taken && checkpoint.manifest) require_all_stored(checkpoint);

  Tensors left = options.resume ? checkpoint.optimizer_state : Tensors();
  for (const auto& entry : optimizer.plan().weights) {
    const std::string name = prefixed(prefix::step, entry.first);
    session.source().require_free(name, fmt::format("the step count of \"{}\"", entry.first));
    if (is_taken) left.erase(name);
  }
  for_each_state(optimizer.plan(), [&](const std::string& weight, const std::string& name) {
    session.source().require_free(name, fmt::format("the optimizer state of \"{}\"", weight));
    if (!is_taken || !left.contains(name) || name.starts_with(prefix::scales)) return;
    const TensorType whole = type_of(*session.weights().view(weight));
    const DType needed = state_type(optimizer.plan(), weight, name, whole).dtype;
    const auto [codes, scales] = converted(take_state(left, name, whole), needed);
    session.weights().restore(name, codes);
    if (has_scales(needed)) session.weights().restore(prefixed(prefix::scales, name), scales);
  });
  if (left.empty()) return;

  const std::string why = is_taken ? "these settings do not use it"
                                   : fmt::format("it is {}'s and the optimizer is now {}",
                                                 checkpoint.manifest->optimizer,
                                                 Settings(options.optimizer).kind_of_state());
  session.warn(fmt::format("optimizer state of the checkpoint is dropped, since {}: {}", why,
                           quoted_list(keys_of(left))));
}

bool has_forgotten_optimizer(const Checkpoint& checkpoint, const TrainerOptions& options) {
  if (!options.resume || takes_state(checkpoint, options) || !checkpoint.manifest->recipe.empty())
    return false;
  const Settings own(options.optimizer), usual(TrainerOptions().optimizer);
  return own.name == usual.name && own.values == usual.values;
}

std::string write_checkpoint(const Session& session, const HostOptimizer& optimizer,
                             Manifest manifest, const std::string& data_record,
                             const std::string& path) {
  const UpdatePlan& plan = optimizer.plan();
  onnx::Model model = session.weights().updated_model();
  for (const InitializerInfo& info : session.source().initializers) {
    manifest.roles[info.name] = plan.weights.contains(info.name) ? parameter
                                : info.role == parameter         ? frozen
                                                                 : info.role;
  }
  const auto add_state = [&](const std::string& name, const Tensor& value) {
    onnx::add_initializer(model, name, value);
    manifest.roles[name] = optimizer_state;
  };
  for (const auto& entry : plan.weights) {
    add_state(prefixed(prefix::step, entry.first),
              Tensor({}, Ints{optimizer.updates_of(entry.first)}));
  }
  for_each_state(plan, [&](const std::string&, const std::string& name) {
    if (const std::optional<Tensor> value = session.weights().view(name)) add_state(name, *value);
  });
  optimizer.save(manifest);
  set_data_record(model, data_record);
  add_manifest(model, manifest);
  pack_folder(model);
  onnx::write_model(model, path);
  return checkpoint_mark(model);
}

std::string checkpoint_mark(const onnx::Model& checkpoint) {
  Fingerprint hash;
  for (const auto& [key, value] : checkpoint.metadata) hash.add(key).add(value);
  return hash.text();
}

}  // namespace taut
