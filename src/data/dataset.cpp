#include <algorithm>
#include <numeric>
#include <utility>

#include "base/elements.hpp"
#include "base/errors.hpp"
#include "data/inputs.hpp"
#include "formats/array_files.hpp"
#include "taut/data.hpp"
#include "taut/loss.hpp"
#include "taut/scratch.hpp"

namespace taut {
namespace {

constexpr int64_t lengths_at_once = 4096;

/// One array of a data set.
struct Column {
  std::shared_ptr<const StoredArray> array;
  /// The array's shape as the data set shows it.
  Shape shape;
  /// If samples may differ in length, this holds the first row of each, and then the end.
  std::shared_ptr<const Scratch> starts;

  /// Returns the lengths of the samples from `first` on, but no more than `most`.
  Ints lengths(int64_t first, int64_t most = lengths_at_once) const {
    Ints own = starts->integers(first, std::min(most, shape[0] - first) + 1);
    std::adjacent_difference(own.begin(), own.end(), own.begin());
    return {own.begin() + 1, own.end()};
  }
  bool has_one_length() const { return shape[0] == 0 || array->shape()[0] / shape[0] == shape[1]; }
  bool has_lengths_of(const Column& other) const {
    bool are_equal = other.starts && shape[0] == other.shape[0];
    for (int64_t first = 0; are_equal && first < shape[0]; first += lengths_at_once)
      are_equal = lengths(first) == other.lengths(first);
    return are_equal;
  }
};

Column ragged_column(const std::string& name, const std::shared_ptr<const StoredArray>& array,
                     const StoredArray& lengths) {
  require<InputError>(lengths.shape().size() == 1 && !array->shape().empty(),
                      "\"{0}.lengths\" must be a list with the length of each sample of \"{0}\"",
                      name);
  const auto starts = std::make_shared<Scratch>();
  starts->append_integer(0);
  int64_t longest = 0, end = 0;
  const int64_t rows = array->shape()[0], count = lengths.shape()[0];
  for (int64_t first = 0; first < count; first += lengths_at_once) {
    const Tensor some = lengths.slice(first, std::min(lengths_at_once, count - first));
    for (const int64_t length : to_ints(convert(some, DType::i64, name + ".lengths"))) {
      require<InputError>(length >= 0, "\"{}.lengths\" has the negative length {}", name, length);
      starts->append_integer(end = length > rows - end ? rows + 1 : end + length);
      longest = std::max(longest, length);
    }
  }
  require<InputError>(end == rows,
                      "\"{0}\" must hold its samples end to end, but \"{0}.lengths\" does not add "
                      "up to its {1} rows",
                      name, rows);
  Shape shape = array->shape();
  shape[0] = longest;
  shape.insert(shape.begin(), count);
  return {array, shape, starts};
}

Tensor padded_rows(const std::string& name, const Column& column, std::span<const int64_t> samples,
                   const Dataset::Padding& padding) {
  const CrossEntropy usual;
  const double value =
      padding.value.value_or(name == usual.labels ? static_cast<double>(usual.ignore_index) : 0);
  const DType stored = column.array->slice(0, 0).dtype();
  const bool needs_sign = value < 0 && (is_unsigned(stored) || stored == DType::boolean);
  Shape shape = column.shape;
  shape[0] = std::ssize(samples), shape[1] = padding.length.value_or(shape[1]);
  Tensor result(needs_sign ? DType::i64 : stored, shape);
  const Tensor filler =
      convert(scalar_tensor(DType::f64, value), result.dtype(), "the padding of " + name);
  char* out = static_cast<char*>(result.mutable_data());
  for (const int64_t sample : samples) {
    const Ints range = column.starts->integers(sample, 2);
    const int64_t length = range[1] - range[0];
    require<InputError>(length <= shape[1],
                        "sample {} of \"{}\" has the length {}, but there is room for {}", sample,
                        name, length, shape[1]);
    const char* const end = out + result.byte_size() / shape[0];
    const Tensor own = convert(column.array->slice(range[0], length), result.dtype(), name);
    out = std::ranges::copy(bytes_of(own), out).out;
    while (out != end) out = std::ranges::copy(bytes_of(filler), out).out;
  }
  return result;
}

StoredArrays in_memory(const Tensors& tensors) {
  StoredArrays arrays;
  for (const auto& [name, tensor] : tensors)
    arrays[name] = std::make_shared<StoredArray>(name, tensor);
  return arrays;
}

}  // namespace

struct Dataset::Arrays {
  std::map<std::string, Column> by_name;

  Arrays() = default;
  explicit Arrays(StoredArrays stored) {
    // "x" sorts before "x.lengths".
    for (const auto& [name, array] : stored) {
      const auto lengths = stored.extract(name + ".lengths");
      add(name,
          lengths ? ragged_column(name, array, *lengths.mapped()) : Column{array, array->shape()});
    }
  }

  const Column& at(const std::string& name) const {
    if (const auto found = by_name.find(name); found != by_name.end()) return found->second;
    fail<InputError>("the data has no array named \"{}\"; it has {}", name,
                     quoted_list(keys_of(by_name)));
  }

  void add(const std::string& name, Column column) {
    require<InputError>(by_name.emplace(name, std::move(column)).second,
                        "the data has two arrays named \"{}\"", name);
  }
};

Dataset::Dataset(std::shared_ptr<const Arrays> arrays) : arrays_(std::move(arrays)) {}

// NOLINTNEXTLINE(performance-unnecessary-value-param): copies of tensors share their elements.
Dataset::Dataset(Tensors arrays) : arrays_(std::make_shared<Arrays>(in_memory(arrays))) {}

Dataset Dataset::open(const std::string& path) {
  return Dataset(std::make_shared<Arrays>(open_arrays(path)));
}

Dataset Dataset::merged(const Dataset& other) const {
  const auto result = std::make_shared<Arrays>(*arrays_);
  for (const auto& [name, column] : other.arrays_->by_name) result->add(name, column);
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
  for (const auto& [name, column] : arrays_->by_name) shapes.emplace(name, column.shape);
  return shapes;
}

int64_t Dataset::size() const {
  if (arrays_->by_name.empty()) return 0;
  const auto& [first_name, first] = *arrays_->by_name.begin();
  for (const auto& [name, column] : arrays_->by_name) {
    require<InputError>(!column.shape.empty(),
                        "\"{}\" is a single value, but samples must lie along axis 0", name);
    require<InputError>(column.shape[0] == first.shape[0],
                        "the arrays must have the same number of samples along axis 0, but \"{}\" "
                        "has {} and \"{}\" has {}",
                        first_name, first.shape[0], name, column.shape[0]);
  }
  return first.shape[0];
}

std::map<std::string, Ints> Dataset::lengths() const {
  std::map<std::string, Ints> all;
  for (const auto& [name, column] : arrays_->by_name) {
    if (column.starts) all[name] = column.lengths(0, column.shape[0]);
  }
  return all;
}

void Dataset::visit_lengths(
    const std::function<void(const std::map<std::string, int64_t>&)>& visit) const {
  std::map<std::string, int64_t> own;
  for (const auto& [name, column] : arrays_->by_name) {
    if (column.starts) own[name] = 0;
  }
  for (int64_t first = 0, count = own.empty() ? 0 : size(); first < count;
       first += lengths_at_once) {
    std::vector<std::pair<int64_t*, Ints>> some;
    some.reserve(own.size());
    for (auto& [name, length] : own) some.emplace_back(&length, arrays_->at(name).lengths(first));
    for (size_t i = 0; i < some[0].second.size(); ++i) {
      for (const auto& [length, lengths] : some) *length = lengths[i];
      visit(own);
    }
  }
}

std::map<std::string, int64_t> Dataset::fixed_lengths(const std::vector<TensorInfo>& inputs) const {
  const std::map<std::string, Column>& all = arrays_->by_name;
  std::map<std::string, int64_t> fixed;
  for (const auto& [name, dtype, shape] : inputs) {
    const auto* length = shape && shape->size() > 1 ? fixed_size((*shape)[1]) : nullptr;
    if (!length || *length <= 0 || !all.contains(name) || !all.at(name).starts) continue;
    const Column& own = all.at(name);
    // Rows of real numbers that are all too short are more likely the wrong features.
    if (is_float(dtype) && own.has_one_length()) continue;
    fixed[name] = *length;
    for (const auto& [other, others] : all) {
      if (own.has_lengths_of(others)) fixed.emplace(other, *length);
    }
  }
  return fixed;
}

Tensors Dataset::rows(std::span<const int64_t> indices,
                      const std::map<std::string, Padding>& padding) const {
  const int64_t count = size();
  for (const int64_t index : indices) {
    require<InputError>(0 <= index && index < count, "there is no sample {} among {} samples",
                        index, count);
  }
  for (const auto& entry : padding) arrays_->at(entry.first);
  Tensors batch;
  for (const auto& [name, column] : arrays_->by_name) {
    const Padding own = padding.contains(name) ? padding.at(name) : Padding();
    batch[name] =
        column.starts ? padded_rows(name, column, indices, own) : column.array->rows(indices);
  }
  return batch;
}

Tensors Dataset::load() const {
  Tensors all;
  for (const auto& [name, column] : arrays_->by_name) {
    all[name] = column.starts ? padded_rows(name, column, indices_up_to(column.shape[0]), {})
                              : column.array->load();
  }
  return all;
}

}  // namespace taut
