#pragma once

#include <cstdint>
#include <map>
#include <optional>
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

using Paddings = std::map<std::string, Dataset::Padding>;
/// For samples of different lengths, if the model fixes one for them or for an array like them.
Paddings fixed_lengths(const Dataset& data, const std::vector<TensorInfo>& inputs);

/// `count` samples from `first` on. The last sample stands in for any that are past the end.
Tensors read_batch(const Dataset& data, int64_t first, int64_t count, const Paddings& paddings);
Tensors read_all(const Dataset& data, const Paddings& paddings);

}  // namespace taut::cli
