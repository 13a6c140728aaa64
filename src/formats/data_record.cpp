#include "formats/data_record.hpp"

#include <algorithm>

namespace taut {
namespace {

constexpr const char* key = "taut.data";

}  // namespace

std::string data_record_of(const onnx::Model& model) {
  const auto found = std::ranges::find(model.metadata, key, &onnx::Property::key);
  return found == model.metadata.end() ? "" : found->value;
}

void set_data_record(onnx::Model& model, const std::string& record) {
  std::erase_if(model.metadata, [](const onnx::Property& each) { return each.key == key; });
  if (!record.empty()) model.metadata.push_back({key, record});
}

}  // namespace taut
