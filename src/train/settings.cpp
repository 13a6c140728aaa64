#include "train/settings.hpp"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "base/errors.hpp"

namespace taut {
namespace {

/// In the order of Optimizer's alternatives.
const std::vector<std::pair<std::string_view, Optimizer>> defaults = {
    {"sgd", SGD{}},   {"adam", Adam{}},       {"adamw", AdamW{}},     {"adamax", Adamax{}},
    {"lamb", Lamb{}}, {"adagrad", Adagrad{}}, {"rmsprop", RMSprop{}}, {"adadelta", Adadelta{}}};

using Fields = std::map<std::string, std::variant<double*, bool*>>;

Fields fields_of(Optimizer& optimizer) {
  const auto list = [](auto& x) {
    Fields fields;
#define TAUT_FIELD(name) \
  if constexpr (requires { x.name; }) fields[#name] = &x.name
    TAUT_FIELD(alpha);
    TAUT_FIELD(always_dampen);
    TAUT_FIELD(amsgrad);
    TAUT_FIELD(bias_correction);
    TAUT_FIELD(centered);
    TAUT_FIELD(combined_accumulator);
    TAUT_FIELD(dampening);
    TAUT_FIELD(decoupled_weight_decay);
    TAUT_FIELD(eps);
    TAUT_FIELD(eps_outside_max);
    TAUT_FIELD(initial_accumulator_value);
    TAUT_FIELD(lr);
    TAUT_FIELD(lr_decay);
    TAUT_FIELD(max_weight_norm);
    TAUT_FIELD(maximize);
    TAUT_FIELD(momentum);
    TAUT_FIELD(nesterov);
    TAUT_FIELD(rho);
    TAUT_FIELD(scaled_state);
    TAUT_FIELD(tensorflow);
    TAUT_FIELD(velocity_scaling);
    TAUT_FIELD(weight_decay);
#undef TAUT_FIELD
    if constexpr (requires { x.betas; }) {
      fields.insert({{"beta1", &x.betas.front()}, {"beta2", &x.betas.back()}});
    }
    return fields;
  };
  return std::visit(list, optimizer);
}

template <class Pairs>
std::string list_keys(const Pairs& pairs) {
  std::string text;
  for (const auto& pair : pairs) text += (text.empty() ? "" : ", ") + std::string(pair.first);
  return text;
}

void validate(const Settings& settings) {
  for (const auto& [field, value] : settings.values) {
    require<InputError>(std::isfinite(value) && value >= 0,
                        "the optimizer's {} must be 0 or more, but is {}", field, value);
    require<InputError>(!field.starts_with("beta") || value < 1,
                        "the optimizer's betas must be below 1, but one is {}", value);
    require<InputError>((field != "alpha" && field != "rho") || value <= 1,
                        "the optimizer's {} must be at most 1, but is {}", field, value);
    require<InputError>(field != "velocity_scaling" || value > 0,
                        "the optimizer's velocity_scaling must be above 0");
  }
  require<InputError>(
      !settings.is_set("nesterov") || (settings["momentum"] > 0 && settings["dampening"] == 0),
      "nesterov needs a momentum above 0, and no dampening");
  require<InputError>(!settings.is_set("amsgrad") || !settings.is_set("scaled_state"),
                      "amsgrad does not work with scaled_state");
}

}  // namespace

Optimizer make_optimizer(std::string_view name, const Hyperparameters& values) {
  const auto is_named = [&](const auto& each) { return each.first == name; };
  const auto found = std::ranges::find_if(defaults, is_named);
  require<InputError>(found != defaults.end(), "there is no optimizer \"{}\"; there are {}", name,
                      list_keys(defaults));
  Optimizer optimizer = found->second;
  const Fields fields = fields_of(optimizer);
  for (const auto& [field, value] : values) {
    require<InputError>(fields.contains(field), "{} has no setting \"{}\"; it has {}", name, field,
                        list_keys(fields));
    if (bool* const* flag = std::get_if<bool*>(&fields.at(field))) {
      require<InputError>(value == 0 || value == 1, "{} must be true or false", field);
      **flag = value != 0;
    } else {
      *std::get<double*>(fields.at(field)) = value;
    }
  }
  return optimizer;
}

std::string_view name_of(const Optimizer& optimizer) { return defaults[optimizer.index()].first; }

Hyperparameters hyperparameters_of(const Optimizer& optimizer) {
  return Settings(optimizer).values;
}

Settings::Settings(const Optimizer& optimizer) : name(name_of(optimizer)) {
  Optimizer copy = optimizer;
  for (const auto& [field, address] : fields_of(copy)) {
    values[field] = std::visit([](const auto* value) -> double { return *value; }, address);
  }
  validate(*this);
}

Settings Settings::with(const Hyperparameters& changes) const {
  Hyperparameters merged = changes;
  merged.insert(values.begin(), values.end());
  return Settings(make_optimizer(name, merged));
}

std::string Settings::kind_of_state() const {
  return std::string(name) + (is_set("scaled_state") ? " with scaled_state" : "");
}

bool is_switch(const Settings& settings, const std::string& field) {
  Optimizer optimizer = make_optimizer(settings.name);
  return settings.has(field) && std::holds_alternative<bool*>(fields_of(optimizer).at(field));
}

}  // namespace taut
