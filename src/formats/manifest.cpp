#include "formats/manifest.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/errors.hpp"

namespace taut {

// NOLINTBEGIN: the names are the library's.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LossScaleState, scale, steps, tracked, large)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FitPosition, epochs, epochs_of_call, samples, samples_done,
                                   loss_sum, skipped_steps)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SampleOrder, is_shuffled, key, batch, bucket_lengths, buckets)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DataFingerprint, size, parts)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunOrigin, model, checkpoint, weights)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FitRun, first_step, has_updated, validates, keeps_best, options,
                                   data, recipe, settings)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BestEpoch, loss, epochs_since)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Adapter, weight, a, b, is_transposed)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(NarrowWeight, weight, values, scale)
NLOHMANN_JSON_SERIALIZE_ENUM(LinearHead::Pooling, {{LinearHead::Pooling::none, "none"},
                                                   {LinearHead::Pooling::mean, "mean"},
                                                   {LinearHead::Pooling::first, "first"}})
NLOHMANN_JSON_SERIALIZE_ENUM(LoRA::Storage, {{LoRA::Storage::f32, "f32"},
                                             {LoRA::Storage::bf16, "bf16"},
                                             {LoRA::Storage::int8, "int8"},
                                             {LoRA::Storage::int4, "int4"}})
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LinearHead, tensor, classes, pooling, mask, output)
// NOLINTEND

namespace {

using Json = nlohmann::json;

constexpr std::string_view key = "taut.checkpoint";
/// In the order of InitializerInfo::Role.
constexpr std::array<std::string_view, 6> role_names = {"parameter", "statistic",       "constant",
                                                        "frozen",    "optimizer_state", "buffer"};

bool is_manifest(const onnx::Property& property) { return property.key == key; }

/// The library would convert any number to an integer, also a fraction or one out of range.
Json parse_manifest(const std::string& text) {
  constexpr std::array<std::string_view, 8> reals = {
      "alpha", "dropout", "large", "loss", "loss_sum", "previous_loss_scale", "scale", "tracked"};
  std::string name;
  return Json::parse(text, [&](int, Json::parse_event_t event, const Json& value) {
    if (event == Json::parse_event_t::key) name = value.get<std::string>();
    require(!value.is_number_float() || std::ranges::count(reals, name) > 0,
            "the checkpoint's manifest is damaged: \"{}\" is not a whole number", name);
    return true;
  });
}

void require_sense(const Manifest& manifest) {
  const FitPosition& at = manifest.position;
  const auto is_count = [](int64_t number) { return 0 <= number && number < int64_t{1} << 60; };
  const LossScaleState scale = manifest.loss_scale.value_or(LossScaleState());
  const SampleOrder order = at.order.value_or(SampleOrder());
  require(std::ranges::all_of(
              std::array{manifest.steps, scale.steps, at.epochs, at.samples, at.skipped_steps,
                         at.batches_done, manifest.best_epoch.value_or(BestEpoch()).epochs_since,
                         manifest.run.data.size},
              is_count) &&
              0 <= at.epochs_of_call && at.epochs_of_call <= at.epochs && 0 <= at.samples_done &&
              at.samples_done <= at.samples && 0 <= manifest.run.first_step &&
              manifest.run.first_step <= manifest.steps && order.batch > 0 &&
              std::ranges::is_sorted(order.bucket_lengths) && scale.scale > 0 &&
              manifest.previous_loss_scale > 0,
          "the checkpoint's manifest is damaged: a count or a scale is out of range");
}

std::map<std::string, InitializerInfo::Role> decode_roles(const Json& json) {
  std::map<std::string, InitializerInfo::Role> roles;
  for (const auto& [name, role] : json.at("roles").items()) {
    const auto* known = std::ranges::find(role_names, role.get<std::string>());
    require(known != role_names.end(), "the file gives \"{}\" the unknown role {}", name,
            role.dump());
    roles[name] = static_cast<InitializerInfo::Role>(known - role_names.begin());
  }
  return roles;
}

Tuning decode_tuning(const Json& json) {
  Tuning tuning;
  if (json.contains("head")) tuning.head = json.at("head").get<LinearHead>();
  if (!json.contains("lora")) return tuning;
  const Json& lora = json.at("lora");
  tuning.lora = {lora.at("rank"), lora.at("alpha").get<double>(), lora.at("targets"),
                 lora.at("frozen"), lora.value("dropout", 0.0)};
  tuning.adapters = lora.at("adapters");
  const Json parts = lora.value("first_outputs", Json::object());
  for (Adapter& adapter : tuning.adapters) {
    if (parts.contains(adapter.b)) adapter.first_output = parts.at(adapter.b).get<int64_t>();
  }
  tuning.narrow_weights = lora.at("narrow_weights");
  return tuning;
}

void encode_tuning(const Tuning& tuning, Json& json) {
  if (tuning.head) json["head"] = *tuning.head;
  if (!tuning.lora) return;
  json["lora"] = {{"rank", tuning.lora->rank},       {"alpha", *tuning.lora->alpha},
                  {"targets", tuning.lora->targets}, {"frozen", tuning.lora->frozen},
                  {"adapters", tuning.adapters},     {"narrow_weights", tuning.narrow_weights}};
  if (tuning.lora->dropout > 0) json["lora"]["dropout"] = tuning.lora->dropout;
  for (const Adapter& adapter : tuning.adapters) {
    if (adapter.first_output) json["lora"]["first_outputs"][adapter.b] = *adapter.first_output;
  }
}

Manifest decode(const Json& json) {
  const int64_t format = json.at("format");
  require<UnsupportedError>(format <= Manifest::format,
                            "the checkpoint has format {}, but this version of Taut reads only up "
                            "to format {}\n  hint: upgrade Taut.",
                            format, Manifest::format);
  Manifest manifest = {.optimizer = json.at("optimizer"),
                       .seed = json.at("seed"),
                       .steps = json.at("steps"),
                       .previous_loss_scale = json.at("previous_loss_scale"),
                       .position = json.at("position")};
  if (!json.at("loss_scale").is_null())
    manifest.loss_scale = json.at("loss_scale").get<LossScaleState>();
  manifest.roles = decode_roles(json);
  manifest.stopped = json.value("stopped", manifest.stopped);
  manifest.position.batches_done = json.value("batches_done", int64_t{0});
  manifest.position.batches = json.value("batches", int64_t{0});
  if (json.contains("best_epoch")) manifest.best_epoch = json.at("best_epoch").get<BestEpoch>();
  if (json.contains("order")) manifest.position.order = json.at("order").get<SampleOrder>();
  manifest.tuning = decode_tuning(json);
  manifest.recipe = json.value("recipe", "");
  manifest.origin = json.value("origin", RunOrigin());
  manifest.run = json.value("run", FitRun());
  require_sense(manifest);
  return manifest;
}

}  // namespace

std::string_view name_of(InitializerInfo::Role role) {
  return role_names[static_cast<size_t>(role)];
}

std::string settings_to_json(const Tuning& tuning) {
  Json json = Json::object();
  encode_tuning({tuning.head, tuning.lora}, json);
  return json.dump(-1, ' ', true, Json::error_handler_t::replace);
}

Tuning settings_from_json(const std::string& text) try {
  return decode_tuning(parse_manifest(text));
} catch (const Json::exception& error) {
  fail<InputError>("the adapters' settings are damaged: {}", error.what());
}

std::optional<Manifest> read_manifest(const onnx::Model& model) try {
  const auto found = std::ranges::find_if(model.metadata, is_manifest);
  if (found == model.metadata.end()) return std::nullopt;
  return decode(parse_manifest(found->value));
} catch (const Json::exception& error) {
  fail("the checkpoint's manifest is damaged: {}", error.what());
}

std::optional<ModuleRecord> read_module_record(const onnx::Model& model) try {
  const auto found = std::ranges::find(model.metadata, "taut.module", &onnx::Property::key);
  if (found == model.metadata.end()) return std::nullopt;
  const Json json = Json::parse(found->value);
  return ModuleRecord{decode_roles(json), json.at("aliases")};
} catch (const Json::exception& error) {
  fail("the model's record of its module is damaged: {}", error.what());
}

void add_manifest(onnx::Model& model, const Manifest& manifest) try {
  Json roles = Json::object();
  for (const auto& [name, role] : manifest.roles) roles[name] = name_of(role);
  Json json = {{"format", Manifest::format},
               {"roles", roles},
               {"optimizer", manifest.optimizer},
               {"seed", manifest.seed},
               {"steps", manifest.steps},
               {"loss_scale", manifest.loss_scale ? Json(*manifest.loss_scale) : Json()},
               {"previous_loss_scale", manifest.previous_loss_scale},
               {"position", manifest.position},
               {"stopped", manifest.stopped},
               {"recipe", manifest.recipe},
               {"origin", manifest.origin},
               {"run", manifest.run}};
  if (manifest.position.order) json["order"] = *manifest.position.order;
  if (manifest.position.batches_done > 0) json["batches_done"] = manifest.position.batches_done;
  if (manifest.position.batches > 0) json["batches"] = manifest.position.batches;
  if (manifest.best_epoch) json["best_epoch"] = *manifest.best_epoch;
  encode_tuning(manifest.tuning, json);
  model.metadata.push_back({std::string(key), json.dump()});
} catch (const Json::type_error& error) {
  fail("cannot write a checkpoint, since a tensor's name is not UTF-8: {}", error.what());
}

void remove_manifest(onnx::Model& model) { std::erase_if(model.metadata, is_manifest); }

}  // namespace taut
