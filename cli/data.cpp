#include "data.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "flags.hpp"

namespace taut::cli {
namespace {

Dataset open_file(const std::string& argument) {
  const auto [name, path] = data_file(argument);
  Dataset data = Dataset::open(path);
  if (!name) return data;
  const Shapes arrays = data.shapes();
  if (arrays.size() != 1) {
    throw UsageError(fmt::format("{} holds {} arrays, but NAME=FILE needs a file with one", path,
                                 arrays.size()));
  }
  const std::string& stored_name = arrays.begin()->first;
  return stored_name == name ? data : data.renamed(stored_name, *name);
}

}  // namespace

DataFile data_file(const std::string& argument) {
  const size_t equals = argument.find('=');
  if (equals == std::string::npos || std::filesystem::exists(argument))
    return {std::nullopt, argument};
  return {argument.substr(0, equals), argument.substr(equals + 1)};
}

Dataset open_data(const std::vector<std::string>& files, const std::vector<TensorInfo>& inputs) {
  Dataset data{Tensors{}};
  for (const std::string& file : files) data = data.merged(open_file(file));

  std::vector<std::string> names;
  names.reserve(inputs.size());
  for (const TensorInfo& input : inputs) names.push_back(input.name);
  return data.selected(names);
}

Paddings fixed_lengths(const Dataset& data, const std::vector<TensorInfo>& inputs) {
  Paddings paddings;
  for (const auto& [name, length] : data.fixed_lengths(inputs)) paddings[name] = {length};
  return paddings;
}

Tensors read_batch(const Dataset& data, int64_t first, int64_t count, const Paddings& paddings) {
  const int64_t last = data.size() - 1;
  std::vector<int64_t> indices(count);
  for (int64_t i = 0; i < count; ++i) indices[i] = std::min(first + i, last);
  return data.rows(indices, paddings);
}

Tensors read_all(const Dataset& data, const Paddings& paddings) {
  // Only `load` takes arrays that are not samples.
  return paddings.empty() ? data.load() : read_batch(data, 0, data.size(), paddings);
}

}  // namespace taut::cli
