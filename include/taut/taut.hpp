#pragma once

#include "taut/builder.hpp"
#include "taut/collector.hpp"
#include "taut/ctc.hpp"
#include "taut/custom_op.hpp"
#include "taut/data.hpp"
#include "taut/error.hpp"
#include "taut/experimental.hpp"
#include "taut/loss.hpp"
#include "taut/model.hpp"
#include "taut/optimizer.hpp"
#include "taut/plan.hpp"
#include "taut/precision.hpp"
#include "taut/predictor.hpp"
#include "taut/profile.hpp"
#include "taut/recompute.hpp"
#include "taut/tensor.hpp"
#include "taut/tensor_types.hpp"
#include "taut/trainer.hpp"
#include "taut/tuning.hpp"
#include "taut/world.hpp"

namespace taut {

/// The library's version, such as "0.1.0".
std::string_view version();

}  // namespace taut
