#include "c/options.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/errors.hpp"

namespace taut::c {
namespace {

using Json = nlohmann::ordered_json;

// The library would round a fraction and wrap what is out of range.
template <std::integral T>
void convert(const Json& json, T& out) {
  const bool fits = json.is_number_unsigned()
                        ? std::in_range<T>(json.get<uint64_t>())
                        : json.is_number_integer() && std::in_range<T>(json.get<int64_t>());
  require<InputError>(fits, "{} is not a whole number in its range", json.dump());
  out = json;
}
void convert(const Json& json, bool& out) { out = json; }
template <class T>
void convert(const Json& json, T& out) {
  json.get_to(out);
}
template <class T>
void convert(const Json& json, std::optional<T>& out) {
  convert(json, out.emplace());
}

/// A JSON object, from which each key is taken as it is read.
class Fields {
 public:
  explicit Fields(Json json) : json_(std::move(json)) {
    require<InputError>(json_.is_object(), "an object is needed, not {}", json_.dump());
  }

  /// Null counts as not given.
  template <class Read>
  Fields& with(const std::string& key, const Read& read) {
    known_.push_back(key);
    if (!json_.contains(key)) return *this;
    try {
      if (!json_[key].is_null()) read(json_[key]);
    } catch (const Json::exception& error) {
      fail<InputError>("\"{}\" cannot be {}: {}", key, json_[key].dump(), error.what());
    } catch (Error& error) {
      add_context(error, fmt::format("cannot use the option \"{}\"", key));
      throw;
    }
    json_.erase(key);
    return *this;
  }

  template <class T>
  Fields& read(const std::string& key, T& out) {
    return with(key, [&](const Json& json) { convert(json, out); });
  }

  /// The names are in the order of the enumerators.
  template <class Enum>
  Fields& choose(const std::string& key, Enum& out, const std::vector<std::string>& names) {
    return with(key, [&](const Json& json) {
      const auto found = std::ranges::find(names, json.get<std::string>());
      require<InputError>(found != names.end(), "{} is none of {}", json.dump(),
                          quoted_list(names));
      out = static_cast<Enum>(found - names.begin());
    });
  }

  const Json& rest() const { return json_; }
  void finish() const {
    if (!json_.empty())
      fail<InputError>("there is no option \"{}\"; there are {}", json_.begin().key(),
                       quoted_list(known_));
  }

 private:
  Json json_;
  std::vector<std::string> known_;
};

int64_t bytes_from(const Json& json) {
  if (json.is_string()) return parse_bytes(json.get<std::string>());
  int64_t bytes = 0;
  convert(json, bytes);
  return bytes;
}

Loss loss_from(const Json& json) {
  if (json.is_string()) return json.get<std::string>();
  enum class Type : uint8_t { cross_entropy, mse, l1, binary_cross_entropy, ctc };
  Type type = {};
  Fields fields(json);
  require<InputError>(json.contains("type"), "it needs a \"type\", such as \"cross_entropy\"");
  fields.choose("type", type, {"cross_entropy", "mse", "l1", "binary_cross_entropy", "ctc"});
  Loss loss;
  if (type == Type::cross_entropy) {
    auto& own = loss.emplace<CrossEntropy>();
    fields.read("logits", own.logits)
        .read("labels", own.labels)
        .read("ignore_index", own.ignore_index)
        .read("axis", own.axis);
    fields.read("class_weights", own.class_weights)
        .read("label_smoothing", own.label_smoothing)
        .read("shift", own.shift);
  } else if (type == Type::binary_cross_entropy) {
    auto& own = loss.emplace<BinaryCrossEntropy>();
    fields.read("logits", own.logits)
        .read("target", own.target)
        .read("class_weights", own.class_weights);
    fields.read("label_smoothing", own.label_smoothing).read("from_logits", own.from_logits);
  } else if (type == Type::ctc) {
    auto& own = loss.emplace<CTC>();
    fields.read("log_probs", own.log_probs).read("targets", own.targets).read("blank", own.blank);
    fields.read("input_lengths", own.input_lengths).read("target_lengths", own.target_lengths);
    fields.choose("reduction", own.reduction, {"mean", "sum"})
        .read("zero_infinity", own.zero_infinity);
    fields.read("from_logits", own.from_logits).read("batch_major", own.batch_major);
    fields.with("memory", [&](const Json& size) { own.memory = bytes_from(size); });
    // As Python's None does, null says that there is no such input.
    if (json.value("input_lengths", Json("")).is_null()) own.input_lengths.clear();
    if (json.value("target_lengths", Json("")).is_null()) own.target_lengths.clear();
  } else {
    MeanSquaredError own;
    fields.read("output", own.output).read("target", own.target);
    loss = type == Type::mse ? Loss(own) : Loss(L1{own.output, own.target});
  }
  fields.finish();
  return loss;
}

Hyperparameters numbers_from(const Json& json) {
  Fields fields(json);
  Hyperparameters values;
  fields.with("betas", [&](const Json& betas) {
    require<InputError>(betas.is_array() && betas.size() == 2, "two numbers are needed");
    values = {{"beta1", betas[0]}, {"beta2", betas[1]}};
  });
  for (const auto& [name, value] : fields.rest().items())
    values[name] = value.is_boolean() ? value.get<bool>() : value.get<double>();
  return values;
}

Optimizer optimizer_from(const Json& json) {
  std::string type = "adamw";
  Fields fields(json);
  fields.read("type", type);
  return make_optimizer(type, numbers_from(fields.rest()));
}

void read_schedule(const Json& json, LRSchedule& out) {
  Fields fields(json);
  fields.choose("decay", out.decay, {"constant", "linear", "cosine", "step"});
  fields.read("warmup_steps", out.warmup_steps).read("total_steps", out.total_steps);
  fields.read("final_factor", out.final_factor)
      .read("step_size", out.step_size)
      .read("gamma", out.gamma)
      .finish();
}

void read_head(const Json& json, LinearHead& out) {
  Fields fields(json);
  fields.read("tensor", out.tensor)
      .read("classes", out.classes)
      .choose("pooling", out.pooling, {"none", "mean", "first"});
  fields.read("mask", out.mask).read("output", out.output).finish();
}

void read_lora(const Json& json, LoRA& out) {
  Fields fields(json);
  fields.read("rank", out.rank).read("alpha", out.alpha).read("targets", out.targets);
  fields.choose("frozen", out.frozen, {"f32", "bf16", "int8"}).finish();
}

void read_recompute(const Json& json, Recompute& out) {
  Fields fields(json);
  fields.choose("mode", out.mode, {"marked", "norms", "standard", "all"});
  fields.read("tensors", out.tensors).read("keep", out.keep).finish();
}

/// Reads those that a trainer and a predictor have in common.
template <class Options>
Fields read_common(std::string_view text, Options& out) try {
  Fields fields(Json::parse(text));
  fields.with("memory", [&](const Json& json) { out.memory = bytes_from(json); });
  fields.read("offload", out.offload).read("fetch", out.fetch).read("threads", out.threads);
  fields.choose("precision", out.precision, {"f32", "bf16", "f16"})
      .choose("mode", out.mode, {"as_exported", "train", "eval"});
  return fields.read("seed", out.seed).read("max_trips", out.max_trips);
} catch (const Json::exception& error) {
  fail<InputError>("the options are not JSON: {}", error.what());
}

}  // namespace

TrainerOptions parse_trainer_options(std::string_view json) {
  TrainerOptions out;
  Fields fields = read_common(json, out);
  fields.with("loss", [&](const Json& loss) { out.loss = loss_from(loss); });
  fields.with("optimizer",
              [&](const Json& optimizer) { out.optimizer = optimizer_from(optimizer); });
  fields.with("groups", [&](const Json& json) {
    const Fields groups(json);
    for (const auto& [glob, values] : groups.rest().items())
      out.groups.push_back({glob, numbers_from(values)});
  });
  fields.with("lr_schedule",
              [&](const Json& schedule) { read_schedule(schedule, out.lr_schedule); });
  fields.with("loss_scale", [&](const Json& scale) {
    out.loss_scale =
        scale == "auto" ? LossScale(AutomaticLossScale()) : LossScale(scale.get<double>());
  });
  fields.with("head", [&](const Json& head) { read_head(head, out.head.emplace()); });
  fields.with("lora", [&](const Json& lora) { read_lora(lora, out.lora.emplace()); });
  fields.read("train", out.train)
      .read("freeze", out.freeze)
      .read("stop_gradient", out.stop_gradient);
  fields.read("accumulate", out.accumulate)
      .choose("accumulation", out.accumulation, {"mean", "sum", "running_mean"});
  fields.with("recompute", [&](const Json& choice) { read_recompute(choice, out.recompute); });
  fields.read("clip_norm", out.clip_norm).read("clip_as_popart", out.clip_as_popart);
  fields.read("resume", out.resume).read("repair", out.repair);
  fields.read("distributed", out.distributed).read("shard_optimizer", out.shard_optimizer);
  fields.read("pipeline_stages", out.pipeline_stages)
      .read("pipeline_cuts", out.pipeline_cuts)
      .finish();
  return out;
}

PredictorOptions parse_predictor_options(std::string_view json) {
  PredictorOptions out;
  read_common(json, out).finish();
  return out;
}

}  // namespace taut::c
