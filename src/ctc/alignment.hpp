#pragma once

#include <span>

#include "ctc/batch.hpp"

namespace taut::ctc {

/// Returns the likeliest class of each of the first `length` frames, without repeats and blanks.
Path best_classes(const Frames& frames, int64_t sample, int64_t length);

/// Returns the likeliest alignment of these labels. If there is none, the path has no times and the
/// log-probability -inf.
Path best_alignment(const Frames& frames, int64_t sample, int64_t length,
                    std::span<const int64_t> labels);

}  // namespace taut::ctc
