#include "formats/data_files.hpp"

#include <algorithm>
#include <filesystem>
#include <map>
#include <vector>

#include "base/errors.hpp"
#include "base/file.hpp"
#include "base/leftovers.hpp"
#include "base/paths.hpp"
#include "formats/onnx_schema.hpp"
#include "formats/protobuf.hpp"

namespace taut::onnx {
namespace {

constexpr std::string_view fresh_start = ".taut-", data_end = ".data";

/// The bytes with which a model gives this as the location of a tensor's data.
std::string encoded_location(const std::string& location) {
  protobuf::Message property;
  property.add(PropertyField::key, std::string_view("location"));
  property.add(PropertyField::value, std::string_view(location));
  return property.flatten();
}

/// The file is searched rather than parsed, which would need a private copy of it and of its data.
bool is_model_with(const std::string& path, const std::vector<std::string>& needles) try {
  // A model begins with the tag of its IR version. Its graph is far smaller than this limit, which
  // spares reading all the weights of every other model in the folder.
  constexpr std::string_view first_tag = "\x08";
  constexpr int64_t max_graph_bytes = 256 << 20, step = 1 << 20, overlap = 1024;
  const File file = File::open(path);
  if (file.head(1) != first_tag) return false;
  const int64_t end = std::min(file.size(), max_graph_bytes);
  std::string window;
  for (int64_t offset = 0; offset < end; offset += step) {
    window.resize(std::min(step + overlap, end - offset));
    file.read(offset, window);
    const auto is_there = [&](const std::string& each) { return window.find(each) != window.npos; };
    if (std::ranges::any_of(needles, is_there)) return true;
  }
  return false;
} catch (const Error&) {
  return false;  // It is another user's, or has just been deleted or cut.
}

/// The finished files beside `path`. The smallest come first, as a model without its weights is.
std::multimap<uintmax_t, std::string> files_by_size(const std::string& path) {
  std::multimap<uintmax_t, std::string> files;
  for (const std::string& each : paths_beside(path)) {
    std::error_code is_no_file;
    const uintmax_t size = std::filesystem::file_size(each, is_no_file);
    if (!is_no_file && !is_temporary(each)) files.emplace(size, each);
  }
  return files;
}

}  // namespace

std::string fixed_data_path(const std::string& model_path) {
  return fmt::format("{}{}", model_path, data_end);
}

std::string fresh_data_path(const std::string& model_path) {
  return fmt::format("{}{}{}{}", model_path, fresh_start, unique_suffix(), data_end);
}

bool is_named_by_a_model(const std::string& data_path, const std::string& except) {
  const std::string name = file_name_of(data_path);
  const std::vector<std::string> needles = {encoded_location(name), encoded_location("./" + name)};
  return std::ranges::any_of(files_by_size(data_path), [&](const auto& file) {
    const std::string& path = file.second;
    return is_model_with(path, needles) && (except.empty() || !is_same_file(path, except));
  });
}

void remove_unnamed_data(const std::string& model_path) {
  const std::string start = file_name_of(model_path) + std::string(fresh_start);
  for (const std::string& path : paths_beside(model_path)) {
    if (has_unique_suffix(file_name_of(path), start, data_end))
      remove_if_abandoned(path, [&] { return is_named_by_a_model(path); });
  }
}

}  // namespace taut::onnx
