#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "taut/feeding.hpp"
#include "taut/model.hpp"

namespace taut::cli {

struct DataFile {
  std::optional<std::string> name;
  std::string path;
};
/// Reads FILE or NAME=FILE.
DataFile data_file(const std::string& argument);

/// Returns the arrays of these files, each given as FILE or NAME=FILE.
Dataset open_data(const std::vector<std::string>& files);

using Paddings = std::map<std::string, Dataset::Padding>;
/// Returns the padding for samples of different lengths, where the model fixes their length.
Paddings fixed_lengths(const Dataset& data, const std::vector<TensorInfo>& inputs);

/// Returns these samples and the shared arrays. The last sample is repeated to make up `rows`.
Tensors read_batch(const Feeding& data, std::vector<int64_t> samples, int64_t rows,
                   const Paddings& paddings);
/// Returns the first `count` samples, or all if there are fewer.
Tensors read_first(const Feeding& data, int64_t count, const Paddings& paddings);
Tensors read_all(const Feeding& data, const Paddings& paddings);

}  // namespace taut::cli
