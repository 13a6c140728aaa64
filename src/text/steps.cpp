#include "text/steps.hpp"

#include "base/errors.hpp"

namespace taut::text {
namespace {

constexpr size_t unlimited = SIZE_MAX;
thread_local size_t steps_left = unlimited;

}  // namespace

StepLimit::StepLimit() { steps_left = max_template_steps; }
StepLimit::~StepLimit() { steps_left = unlimited; }

void spend_steps(size_t steps) {
  if (steps_left == unlimited) return;
  require<UnsupportedError>(steps <= steps_left, "the template takes more than {} steps",
                            max_template_steps);
  steps_left -= steps;
}

void append_limited(std::string& out, std::string_view text) {
  spend_on_text(text);
  require<UnsupportedError>(out.size() + text.size() <= max_rendered_bytes,
                            "the template makes a text of more than {} MiB",
                            max_rendered_bytes >> 20);
  out += text;
}

}  // namespace taut::text
