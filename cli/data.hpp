#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "taut/data.hpp"
#include "taut/model.hpp"

namespace taut::cli {

struct DataFile {
  std::optional<std::string> name;
  std::string path;
};
/// Reads FILE or NAME=FILE.
DataFile data_file(const std::string& argument);

/// The arrays for `inputs` out of these files, each given as FILE or NAME=FILE.
Dataset open_data(const std::vector<std::string>& files, const std::vector<TensorInfo>& inputs);

/// `count` samples from `first` on. The last sample stands in for any that are past the end.
Tensors read_batch(const Dataset& data, int64_t first, int64_t count);

}  // namespace taut::cli
