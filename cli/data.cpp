#include "data.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <numeric>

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

Dataset open_data(const std::vector<std::string>& files) {
  Dataset data{Tensors{}};
  for (const std::string& file : files) data = data.merged(open_file(file));
  return data;
}

Paddings fixed_lengths(const Dataset& data, const std::vector<TensorInfo>& inputs) {
  Paddings paddings;
  for (const auto& [name, length] : data.fixed_lengths(inputs)) paddings[name] = {length};
  return paddings;
}

Tensors read_batch(const Feeding& data, std::vector<int64_t> samples, int64_t rows,
                   const Paddings& paddings) {
  samples.resize(rows, samples.empty() ? 0 : samples.back());
  Tensors batch = data.samples.rows(samples, paddings);
  batch.insert(data.shared.begin(), data.shared.end());
  return batch;
}

Tensors read_first(const Feeding& data, int64_t count, const Paddings& paddings) {
  std::vector<int64_t> samples(std::min(count, data.samples.size()));
  std::iota(samples.begin(), samples.end(), 0);
  return read_batch(data, samples, std::ssize(samples), paddings);
}

Tensors read_all(const Feeding& data, const Paddings& paddings) {
  if (!paddings.empty()) return read_first(data, data.samples.size(), paddings);
  // Only `load` takes arrays that differ in their number of rows.
  Tensors all = data.samples.load();
  all.insert(data.shared.begin(), data.shared.end());
  return all;
}

}  // namespace taut::cli
