#include "files.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "flags.hpp"
#include "taut/error.hpp"

namespace taut::cli {
namespace {

Dataset open_file(const std::string& argument) {
  const size_t equals = argument.find('=');
  if (equals == std::string::npos || std::filesystem::exists(argument)) {
    return Dataset::open(argument);
  }

  const std::string name = argument.substr(0, equals);
  const std::string path = argument.substr(equals + 1);
  const Dataset data = Dataset::open(path);
  const Shapes arrays = data.shapes();
  if (arrays.size() != 1) {
    throw UsageError(fmt::format("{} holds {} arrays, but NAME=FILE needs a file with one", path,
                                 arrays.size()));
  }
  const std::string& stored_name = arrays.begin()->first;
  return stored_name == name ? data : data.renamed(stored_name, name);
}

}  // namespace

Dataset open_data(const std::vector<std::string>& files, const std::vector<TensorInfo>& inputs) {
  Dataset data{Tensors{}};
  for (const std::string& file : files) data = data.merged(open_file(file));

  std::vector<std::string> names;
  names.reserve(inputs.size());
  for (const TensorInfo& input : inputs) names.push_back(input.name);
  return data.selected(names);
}

Tensors read_batch(const Dataset& data, int64_t first, int64_t count) {
  const int64_t last = data.size() - 1;
  std::vector<int64_t> indices(count);
  for (int64_t i = 0; i < count; ++i) indices[i] = std::min(first + i, last);
  return data.rows(indices);
}

void check_writable(const std::string& path) {
  const auto cannot_write = [&](int code) {
    return Error(fmt::format("cannot write {}: {}", path, std::strerror(code)));
  };
  if (path.empty()) throw UsageError("--output needs a file name");
  if (std::filesystem::is_directory(path)) throw cannot_write(EISDIR);

  // Permissions do not tell the whole story, so make a file where the real one will be made.
  std::string probe = path + ".XXXXXX";
  const int descriptor = mkstemp(probe.data());
  if (descriptor < 0) throw cannot_write(errno);
  close(descriptor);
  std::filesystem::remove(probe);
}

}  // namespace taut::cli
