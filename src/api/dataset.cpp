#include <utility>

#include "base/errors.hpp"
#include "base/types.hpp"
#include "formats/array_files.hpp"
#include "taut/data.hpp"

namespace taut {

struct Dataset::Arrays {
  StoredArrays by_name;

  const std::shared_ptr<const StoredArray>& at(const std::string& name) const {
    if (const auto found = by_name.find(name); found != by_name.end()) return found->second;
    std::vector<std::string> names;
    for (const auto& entry : by_name) names.push_back(entry.first);
    fail<InputError>("the data has no array named \"{}\"; it has {}", name, quoted_list(names));
  }

  void add(const std::string& name, std::shared_ptr<const StoredArray> array) {
    require<InputError>(by_name.emplace(name, std::move(array)).second,
                        "the data has two arrays named \"{}\"", name);
  }
};

Dataset::Dataset(std::shared_ptr<const Arrays> arrays) : arrays_(std::move(arrays)) {}

// NOLINTNEXTLINE(performance-unnecessary-value-param): copies of tensors share their elements.
Dataset::Dataset(Tensors arrays) {
  const auto stored = std::make_shared<Arrays>();
  for (const auto& [name, tensor] : arrays) {
    stored->add(name, std::make_shared<StoredArray>(name, tensor));
  }
  arrays_ = stored;
}

Dataset Dataset::open(const std::string& path) {
  return Dataset(std::make_shared<Arrays>(Arrays{open_arrays(path)}));
}

Dataset Dataset::merged(const Dataset& other) const {
  const auto result = std::make_shared<Arrays>(*arrays_);
  for (const auto& [name, array] : other.arrays_->by_name) result->add(name, array);
  return Dataset(result);
}

Dataset Dataset::selected(const std::vector<std::string>& names) const {
  const auto result = std::make_shared<Arrays>();
  for (const std::string& name : names) result->by_name[name] = arrays_->at(name);
  return Dataset(result);
}

Dataset Dataset::renamed(const std::string& from, const std::string& to) const {
  const auto result = std::make_shared<Arrays>(*arrays_);
  result->by_name.erase(from);
  result->add(to, arrays_->at(from));
  return Dataset(result);
}

Shapes Dataset::shapes() const {
  Shapes shapes;
  for (const auto& [name, array] : arrays_->by_name) shapes.emplace(name, array->shape());
  return shapes;
}

int64_t Dataset::size() const {
  if (arrays_->by_name.empty()) return 0;
  const auto& [first_name, first] = *arrays_->by_name.begin();
  for (const auto& [name, array] : arrays_->by_name) {
    require<InputError>(!array->shape().empty(),
                        "\"{}\" is a single value, but samples must lie along axis 0", name);
    require<InputError>(array->shape()[0] == first->shape()[0],
                        "the arrays must have the same number of samples along axis 0, but \"{}\" "
                        "has {} and \"{}\" has {}",
                        first_name, first->shape()[0], name, array->shape()[0]);
  }
  return first->shape()[0];
}

Tensors Dataset::rows(std::span<const int64_t> indices) const {
  const int64_t count = size();
  for (const int64_t index : indices) {
    require<InputError>(0 <= index && index < count, "there is no sample {} among {} samples",
                        index, count);
  }
  Tensors batch;
  for (const auto& [name, array] : arrays_->by_name) batch.emplace(name, array->rows(indices));
  return batch;
}

Tensors Dataset::load() const { return load_arrays(arrays_->by_name); }

}  // namespace taut
