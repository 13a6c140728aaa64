#include "import/preparation/role_record.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/errors.hpp"
#include "base/types.hpp"
#include "import/preparation/exporters/exporter.hpp"

namespace taut {
namespace {

using Json = nlohmann::json;
using enum InitializerInfo::Role;

constexpr std::string_view key = "taut.roles";
constexpr std::array recorded_roles = {parameter, statistic, buffer, constant};

}  // namespace

std::optional<Roles> read_role_record(const onnx::Model& model) try {
  const auto found = std::ranges::find(model.metadata, key, &onnx::Property::key);
  if (found == model.metadata.end()) return std::nullopt;
  const Json json = Json::parse(found->value);
  Roles roles;
  for (const InitializerInfo::Role role : recorded_roles) {
    for (const std::string& name : json.value(std::string(name_of(role)), Names()))
      roles[name] = role;
  }
  return roles;
} catch (const Json::exception& error) {
  fail("the model's record of its initializers is damaged: {}", error.what());
}

void add_role_record(onnx::Model& model, const std::vector<InitializerInfo>& initializers) {
  std::erase_if(model.metadata, [](const onnx::Property& each) { return each.key == key; });
  if (find_provenance(model).exporters.empty()) return;
  const ModelEditor graph(model);
  Json json = Json::object();
  for (const InitializerInfo& info : initializers) {
    if (!graph.find_float(info.name)) continue;
    json[std::string(name_of(info.role == frozen ? parameter : info.role))].push_back(info.name);
  }
  // A name that is not UTF-8 is garbled, and its tensor is then judged afresh.
  model.metadata.push_back(
      {std::string(key), json.dump(-1, ' ', false, Json::error_handler_t::replace)});
}

}  // namespace taut
