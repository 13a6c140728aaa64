#pragma once

// The whole C++ API. Later releases keep source that uses it working, but may add fields at the end
// of a struct, enumerators, and alternatives of a variant. So name the fields that you set, as in
// `{.batch_size = 8, .epochs = 3}`, and do not take a struct apart by a structured binding.
//
// The promise leaves out taut::experimental, taut::table, and what the headers declare but do not
// define, such as the type of Plan::internals.
//
// Threads may share a Trainer or a Predictor, and any other object while none of them changes it.

#include <string_view>

#include "taut/builder.hpp"
#include "taut/collector.hpp"
#include "taut/ctc.hpp"
#include "taut/custom_op.hpp"
#include "taut/data.hpp"
#include "taut/device.hpp"
#include "taut/error.hpp"
#include "taut/experimental.hpp"
#include "taut/feeding.hpp"
#include "taut/fit.hpp"
#include "taut/generator.hpp"
#include "taut/loss.hpp"
#include "taut/mode.hpp"
#include "taut/model.hpp"
#include "taut/optimizer.hpp"
#include "taut/options.hpp"
#include "taut/plan.hpp"
#include "taut/precision.hpp"
#include "taut/predictor.hpp"
#include "taut/profile.hpp"
#include "taut/recompute.hpp"
#include "taut/samples.hpp"
#include "taut/scratch.hpp"
#include "taut/tensor.hpp"
#include "taut/tokenizer.hpp"
#include "taut/trainer.hpp"
#include "taut/tuning.hpp"
#include "taut/world.hpp"

namespace taut {

/// The library's version, such as "0.1.0".
std::string_view version();

}  // namespace taut
