#pragma once

#include <cstdint>

#include "data/feed.hpp"
#include "taut/data.hpp"

namespace taut {

struct DataSplit {
  Dataset training, validation;
};

/// Holds out the nearest whole number of samples to this share, but at least one. The key alone
/// chooses which, and both parts keep the data's order. They are copies in nameless files, of only
/// the arrays that the consumer takes.
DataSplit split_data(const BatchConsumer& consumer, const Dataset& data, double share,
                     uint64_t key);

}  // namespace taut
