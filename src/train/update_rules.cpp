#include "train/update_rules.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/names.hpp"
#include "ops/elementwise.hpp"

namespace taut {
namespace {

using enum Factor;
constexpr auto weight = Element::Tensor::weight;

struct FactorTable {
  double& operator[](Factor factor) { return values[static_cast<size_t>(factor)]; }
  Factors values = {};
};

bool decouples_decay(const Settings& s) {
  return s.name == "adamw" || s.is_set("decoupled_weight_decay");
}

Value unscaled_gradient(Element& x) {
  return x.clip(ClipPoint::gradient, x[gradient] * x[Element::Tensor::gradient]);
}

Value penalised_gradient(const Settings& s, Element& x) {
  const Value g = unscaled_gradient(x);
  return decouples_decay(s) ? g : g + x[penalty] * finite_part(x.weight());
}

void descend(const Settings& s, Element& x, Value step) {
  x.set(weight, (decouples_decay(s) ? x[shrink] * x.weight() : x.weight()) - step);
}

void sgd_formula(const Settings& s, Element& x) {
  Value g = unscaled_gradient(x);
  const Value decaying = finite_part(x.weight());
  if (!s.is_set("momentum")) {
    if (x.clips_at(ClipPoint::as_popart))
      g = x.clip(ClipPoint::as_popart, g * x[loss_scale]) / x[loss_scale];
    return descend(s, x, x[rate] * (g + x[penalty] * decaying));
  }
  // A combined velocity already holds the momentum and the decay, and lacks only the gradient.
  const bool is_combined = s.is_set("combined_accumulator");
  const Value d = g + x[penalty] * decaying;
  const Value v =
      x.clip(ClipPoint::as_popart,
             is_combined ? x[prefix::combined_velocity] + x[start] * decaying + x[take1] * g
                         : x[momentum] * x[prefix::first_moment] + x[take1] * d);
  const Value direction = s.is_set("nesterov") ? x[velocity_scale] * d + x[momentum] * v : v;
  const Value w = x.set(weight, x.weight() - x[rate] * direction);
  is_combined ? x.set(prefix::combined_velocity, x[momentum] * v + x[take2] * finite_part(w))
              : x.set(prefix::first_moment, v);
}

void sgd_factors(const Settings& s, const Moment& now, FactorTable& f) {
  const bool has_momentum = s.is_set("momentum"), is_first = now.update == 1;
  const double undamped = 1 - s["dampening"], scale = s["velocity_scaling"];
  const double share = s.is_set("always_dampen") || (has_momentum && !is_first) ? undamped : 1;
  f[rate] *= has_momentum ? 1 / scale : share;
  f[velocity_scale] = scale;
  f[take1] = share * scale;
  f[take2] = undamped * scale * f[penalty];
  f[start] = is_first ? f[take1] * f[penalty] : 0;
}

void adam_formula(const Settings& s, Element& x) {
  Value g = x.clip(ClipPoint::as_popart, penalised_gradient(s, x));
  if (s.is_set("scaled_state")) g = g * x[loss_scale];
  const Value m = x.set(prefix::first_moment, x[keep1] * x[prefix::first_moment] + x[take1] * g);
  const Value faded = x[keep2] * x[prefix::second_moment];
  Value size;
  if (s.is_set("eps_outside_max")) {
    size = x.set(prefix::second_moment, maximum(faded, abs(g))) + x[eps];
  } else if (s.name == "adamax") {
    size = x.set(prefix::second_moment, maximum(faded, abs(g) + x[eps]));
  } else {
    Value v = x.set(prefix::second_moment, faded + x[take2] * g * g);
    if (s.is_set("amsgrad")) v = x.set(prefix::third_moment, maximum(x[prefix::third_moment], v));
    size = sqrt(v) + x[eps];
  }
  if (s.name != "lamb") return descend(s, x, x[rate] * m / size);

  const Value u = x[correction] * m / size + x[decay] * finite_part(x.weight());
  x.set(weight, x.weight() - x[rate] * x.trust_ratio(u) * u);
}

// Both bias corrections are folded into scalars, which saves two divisions for each element:
//   (m / c1) / (sqrt(v / c2) + eps) = (sqrt(c2) / c1) m / (sqrt(v) + eps sqrt(c2))
void adam_factors(const Settings& s, const Moment& now, FactorTable& f) {
  const bool is_max = s.name == "adamax", corrects = is_max || s.is_set("bias_correction");
  const auto bias = [&](double beta) {
    return 1 - std::pow(beta, static_cast<double>(now.update));
  };
  const double root_c2 = corrects && !is_max ? std::sqrt(bias(s["beta2"])) : 1;
  f[correction] = corrects ? root_c2 / bias(s["beta1"]) : 1;
  if (s.name != "lamb") f[rate] *= f[correction];
  f[eps] *= root_c2;
  f[keep1] = s["beta1"], f[take1] = 1 - s["beta1"];
  f[keep2] = s["beta2"], f[take2] = 1 - s["beta2"];
  f[max_weight_norm] = s["max_weight_norm"];
  if (!s.is_set("scaled_state")) return;

  const double ratio = now.loss_scale / now.previous_loss_scale;
  f[eps] *= now.loss_scale;
  f[keep1] *= ratio;
  f[keep2] *= is_max ? ratio : ratio * ratio;
}

double rounding_error(DType dtype) {
  return dtype == DType::f64 ? std::numeric_limits<double>::epsilon() / 2
                             : std::numeric_limits<float>::epsilon() / 2;
}

bool has_eps_in_root(const Settings& s) { return s.name == "adadelta" || s.is_set("tensorflow"); }

void adaptive_formula(const Settings& s, Element& x) {
  const auto average = [&](std::string_view state, Value sample) {
    return x[keep2] * x[state] + x[take2] * sample;
  };
  const Value g = penalised_gradient(s, x);
  Value square = x.set(prefix::first_moment, average(prefix::first_moment, g * g) + x[start]);
  if (s.is_set("centered")) {
    const Value mean = x.set(prefix::second_moment, average(prefix::second_moment, g));
    // Under a steady gradient the two cancel, and what is below their rounding error is noise of
    // either sign. A floor of 0 would avoid the NaN, but leave a division by eps alone.
    const Value noise = rounding_error(x.dtype()) * square, variance = square - mean * mean;
    square = select(less(noise, variance), variance, noise);
  }
  const bool is_delta = s.name == "adadelta", is_tensorflow = s.is_set("tensorflow");
  Value u = g / (has_eps_in_root(s) ? sqrt(square + x[eps]) : sqrt(square) + x[eps]);
  if (is_delta) {
    u = u * sqrt(x[prefix::second_moment] + x[eps]);
    x.set(prefix::second_moment, average(prefix::second_moment, u * u));
  }
  const auto with_momentum = [&](Value step) {
    if (!s.is_set("momentum")) return step;
    return x.set(prefix::third_moment, x[momentum] * x[prefix::third_moment] + step);
  };
  descend(s, x, is_tensorflow ? with_momentum(x[rate] * u) : x[rate] * with_momentum(u));
}

void adaptive_factors(const Settings& s, const Moment& now, FactorTable& f) {
  const bool is_sum = s.name == "adagrad", is_tensorflow = s.is_set("tensorflow");
  f[keep2] = is_sum ? 1 : s[s.has("rho") ? "rho" : "alpha"];
  f[take2] = is_sum ? 1 : 1 - f[keep2];
  const double initial = is_tensorflow ? 1 : s["initial_accumulator_value"];
  f[start] = now.update == 1 ? f[keep2] * initial : 0;
  f[rate] /= 1 + static_cast<double>(now.update - 1) * s["lr_decay"];
  f[shrink] = 1 - f[decay] * (is_tensorflow && s.is_set("momentum") ? 1 : f[rate]);
}

struct Rule {
  void (*formula)(const Settings&, Element&);
  void (*factors)(const Settings&, const Moment&, FactorTable&);
};

Rule rule_for(const Settings& s) {
  if (s.name == "sgd") return {sgd_formula, sgd_factors};
  if (s.name == "adam" || s.name == "adamw" || s.name == "adamax" || s.name == "lamb")
    return {adam_formula, adam_factors};
  ensure(s.name == "adagrad" || s.name == "rmsprop" || s.name == "adadelta",
         "the optimizer {} has no update rule", s.name);
  return {adaptive_formula, adaptive_factors};
}

}  // namespace

Factors factors_for(const Settings& settings, const Moment& now) {
  FactorTable f;
  f[gradient] = (settings.is_set("maximize") ? -1 : 1) / now.loss_scale;
  f[loss_scale] = now.loss_scale;
  f[rate] = settings["lr"] * now.lr_factor;
  f[decouples_decay(settings) ? decay : penalty] = settings["weight_decay"];
  f[shrink] = 1 - f[rate] * f[decay];
  f[momentum] = settings["momentum"];
  f[eps] = settings["eps"];
  rule_for(settings).factors(settings, now, f);
  // Smaller squares are flushed to zero, so with eps = 0 a tiny gradient would be divided by 0.
  constexpr double least_square = std::numeric_limits<float>::min();
  f[eps] = std::max(f[eps], has_eps_in_root(settings) ? least_square : std::sqrt(least_square));
  return f.values;
}

void trace_update(const Settings& settings, Element& x) { rule_for(settings).formula(settings, x); }

std::vector<std::string_view> state_prefixes(const Settings& settings) {
  Element x(DType::f32, ClipPoint::nowhere);
  trace_update(settings, x);
  std::vector<std::string_view> prefixes;
  for (const Element::Source& target : x.targets()) {
    if (const auto* state = std::get_if<std::string_view>(&target)) prefixes.push_back(*state);
  }
  return prefixes;
}

bool is_unsigned_state(const Settings& settings, std::string_view prefix) {
  const auto formula = rule_for(settings).formula;
  if (formula == adam_formula) return prefix != prefix::first_moment;
  return formula == adaptive_formula &&
         (prefix == prefix::first_moment ||
          (prefix == prefix::second_moment && !settings.is_set("centered")));
}

}  // namespace taut
