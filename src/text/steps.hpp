#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "text/limits.hpp"

namespace taut::text {

/// While one exists, this thread's work on values counts against `max_template_steps`. The count
/// belongs to the thread, so that making or comparing a value needs no further argument.
class StepLimit {
 public:
  StepLimit();
  StepLimit(const StepLimit&) = delete;
  StepLimit& operator=(const StepLimit&) = delete;
  ~StepLimit();
};

/// Throws an UnsupportedError if that goes past the limit.
void spend_steps(size_t steps);
inline void spend_on_text(std::string_view text) { spend_steps(1 + text.size() / bytes_per_step); }

/// Appends to a string that a template is making, within the limits on steps and on size.
void append_limited(std::string& out, std::string_view text);

}  // namespace taut::text
