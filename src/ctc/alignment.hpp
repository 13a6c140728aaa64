#pragma once

#include <span>

#include "ctc/batch.hpp"

namespace taut::ctc {

/// The likeliest class of each of the sample's first `length` frames, without repeats and blanks.
Path best_classes(const Frames& frames, int64_t sample, int64_t length);

/// The likeliest alignment of these labels. If there is none, it has no times and the
/// log-probability -inf.
Path best_alignment(const Frames& frames, int64_t sample, int64_t length,
                    std::span<const int64_t> labels);

}  // namespace taut::ctc
