#include <nlohmann/json.hpp>
#include <ostream>

#include "base/errors.hpp"
#include "ctc/planner.hpp"
#include "ctc/scratch.hpp"

namespace taut::ctc {
namespace {

using Json = nlohmann::ordered_json;

Json parameters_of(const Plan& plan) {
  if (!plan.is_loss()) {
    const InferenceProblem& problem = plan.inference().problem;
    return {{"inType", name_of(problem.dtype)}, {"workingType", "f64"},
            {"batchSize", problem.batch},       {"maxTime", problem.max_time},
            {"numClasses", problem.classes},    {"beamWidth", problem.beam_width}};
  }
  const LossProblem& problem = plan.loss().problem;
  return {{"inType", name_of(problem.dtype)},
          {"workingType", "f64"},
          {"batchSize", problem.batch},
          {"maxTime", problem.max_time},
          {"maxLabelLength", problem.max_label_length},
          {"numClasses", problem.classes},
          {"withGradient", problem.with_gradient}};
}

Json division_of(const Plan& plan) {
  Json division;
  for (const auto& [key, value] : splits_of(plan)) division[key] = value;
  division["threads"] = plan.threads();
  division["scratchBytes"] = plan.scratch_bytes();
  return division;
}

std::string lines_of(const Json& fields) {
  std::string text;
  for (const auto& [key, value] : fields.items()) {
    text += fmt::format("\n  {:<16}{}", key,
                        value.is_string() ? value.get<std::string>() : value.dump());
  }
  return text;
}

}  // namespace

const LossPlan& Plan::loss() const {
  require<InputError>(
      is_loss(),
      "a CTC loss plan is needed, but this is an inference plan\n  hint: make one with plan_loss.");
  return std::get<LossPlan>(held_);
}

const InferencePlan& Plan::inference() const {
  require<InputError>(!is_loss(),
                      "a CTC inference plan is needed, but this is a loss plan\n  hint: make one "
                      "with plan_inference.");
  return std::get<InferencePlan>(held_);
}

int64_t Plan::threads() const {
  return is_loss() ? loss().parallel_batch * loss().parallel_time : inference().parallel_batch;
}

int64_t Plan::scratch_bytes() const {
  return element_count({threads(), is_loss() ? LossScratch(loss(), nullptr).bytes
                                             : SearchScratch(inference(), nullptr).bytes});
}

std::vector<std::pair<std::string, int64_t>> splits_of(const Plan& plan) {
  const bool is_loss = plan.is_loss();
  const int64_t batch = is_loss ? plan.loss().problem.batch : plan.inference().problem.batch;
  const int64_t at_once = is_loss ? plan.loss().parallel_batch : plan.inference().parallel_batch;
  return {{"parallel.batch", at_once},
          {"parallel.time", is_loss ? plan.loss().parallel_time : 1},
          {"parallel.label", 1},
          {"serial.batch", ceil_div(batch, at_once)},
          {"serial.time", is_loss ? plan.loss().serial_time : 1}};
}

std::string Plan::profile() const {
  Json profile = {{"kind", is_loss() ? "loss" : "inference"}};
  const Json parameters = parameters_of(*this);
  for (const auto& [key, value] : parameters.items()) profile["params." + key] = value;
  profile.update(division_of(*this));
  return profile.dump();
}

std::string to_string(const Plan& plan) {
  const std::string parameters = lines_of(parameters_of(plan)),
                    division = lines_of(division_of(plan));
  return plan.is_loss() ? fmt::format("CTCLoss params:{}\nCTCLoss plan:{}", parameters, division)
                        : fmt::format("CTCInference plan:{}{}", parameters, division);
}

std::ostream& operator<<(std::ostream& out, const Plan& plan) { return out << to_string(plan); }

}  // namespace taut::ctc
