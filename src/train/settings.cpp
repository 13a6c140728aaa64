#include "train/settings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

#include "base/errors.hpp"

namespace taut {
namespace {

using Fields = std::map<std::string, std::variant<double*, bool*>>;

Fields fields_of(Optimizer& optimizer) {
  Fields fields;
  const auto add = [&](auto& member, const table::Option& option) {
    if constexpr (requires { member.size(); }) {
      fields.insert({{"beta1", &member.front()}, {"beta2", &member.back()}});
    } else {
      fields.emplace(option.name, &member);
    }
  };
  std::visit([&](auto& kind) { table::for_each_option(kind, add); }, optimizer);
  return fields;
}

bool is_any_optimizers(const std::string& field) {
  static const std::set<std::string> all = [] {
    std::set<std::string> names;
    for (Optimizer& each : table::alternatives(Optimizer()))
      for (const auto& entry : fields_of(each)) names.insert(entry.first);
    return names;
  }();
  return all.contains(field);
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
  const table::Choices names = table::choices(Optimizer());
  const auto found = std::ranges::find(names, name);
  require<InputError>(found != names.end(), "there is no optimizer \"{}\"; there are {}", name,
                      fmt::join(names, ", "));
  Optimizer optimizer = table::alternatives(Optimizer()).at(found - names.begin());
  const Fields fields = fields_of(optimizer);
  for (const auto& [field, value] : values) {
    require<InputError>(fields.contains(field), "{} has no setting \"{}\"; it has {}", name, field,
                        fmt::join(std::views::keys(fields), ", "));
    if (bool* const* flag = std::get_if<bool*>(&fields.at(field))) {
      require<InputError>(value == 0 || value == 1, "{} must be true or false", field);
      **flag = value != 0;
    } else {
      *std::get<double*>(fields.at(field)) = value;
    }
  }
  return optimizer;
}

Settings::Settings(const Optimizer& optimizer)
    : name(table::choices(optimizer).at(optimizer.index())) {
  Optimizer copy = optimizer;
  for (const auto& [field, address] : fields_of(copy)) {
    values[field] = std::visit([](const auto* value) -> double { return *value; }, address);
  }
  validate(*this);
}

double Settings::operator[](const std::string& field) const {
  if (const auto found = values.find(field); found != values.end()) return found->second;
  ensure(is_any_optimizers(field), "no optimizer has the setting {}", field);
  return 0;
}

Settings Settings::with(const Hyperparameters& changes) const {
  Hyperparameters merged = changes;
  merged.insert(values.begin(), values.end());
  return Settings(make_optimizer(name, merged));
}

std::string Settings::kind_of_state() const {
  return name + (is_set("scaled_state") ? " with scaled_state" : "");
}

bool is_switch(const Settings& settings, const std::string& field) {
  Optimizer optimizer = make_optimizer(settings.name);
  return settings.has(field) && std::holds_alternative<bool*>(fields_of(optimizer).at(field));
}

}  // namespace taut
