#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "commands.hpp"
#include "data.hpp"
#include "options.hpp"

namespace taut::cli {
namespace {

/// Reads NAME=2,3. A scalar is NAME= alone.
Shapes::value_type parse_shape(const std::string& argument) {
  const auto malformed = [&] {
    return UsageError(fmt::format(R"(--shape takes NAME=SIZE,SIZE,..., not "{}")", argument));
  };
  const size_t equals = argument.rfind('=');
  if (equals == std::string::npos) throw malformed();

  Shape shape;
  const char* const end = argument.data() + argument.size();
  for (const char* next = argument.data() + equals + 1; next != end;) {
    if (!shape.empty() && *next++ != ',') throw malformed();
    int64_t size = 0;
    const auto [rest, error] = std::from_chars(next, end, size);
    if (error != std::errc() || size < 0) throw malformed();
    shape.push_back(size);
    next = rest;
  }
  return {argument.substr(0, equals), shape};
}

Shapes parse_shapes(const std::vector<std::string>& arguments,
                    const std::vector<TensorInfo>& inputs) {
  Shapes shapes;
  for (const std::string& argument : arguments) {
    const auto [name, shape] = parse_shape(argument);
    if (std::ranges::count(inputs, name, &TensorInfo::name) == 0) {
      throw UsageError(fmt::format(R"(--shape: the model has no input "{}")", name));
    }
    shapes[name] = shape;
  }
  return shapes;
}

/// Plans for --shape, or else for the first batch of --data, which is all of it by default.
template <class Compiler>
Plan plan_for(Compiler& compiler, const PlanFlags& flags, std::optional<int64_t> batch_size) {
  if (flags.job.data.empty()) return compiler.plan(parse_shapes(flags.shapes, compiler.inputs()));
  const Dataset data = open_data(flags.job.data, compiler.inputs());
  if (!batch_size) return compiler.plan(data.load());
  return compiler.plan(read_batch(data, 0, std::min(*batch_size, data.size())));
}

}  // namespace

void plan_command(const PlanFlags& flags, const Report& report) {
  const Model model(flags.job.model);
  PlanReport result = {.is_training = flags.training.has_value(),
                       .shows_schedule = flags.schedule,
                       .tensors = flags.tensors};
  if (flags.training) {
    Trainer trainer(model, trainer_options(flags.job, *flags.training, model));
    result.plan = plan_for(trainer, flags, trainer.batch_size(flags.job.batch_size));
  } else {
    Predictor predictor(model, predictor_options(flags.job));
    result.plan = plan_for(predictor, flags, flags.job.batch_size);
  }
  if (flags.schedule || !flags.tensors.empty())
    result.schedule = experimental::schedule(result.plan);
  report.plan(result);
}

}  // namespace taut::cli
