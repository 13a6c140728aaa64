#include "data/samples/features.hpp"

#include <algorithm>
#include <utility>

#include "base/errors.hpp"
#include "data/inputs.hpp"

namespace taut {

Features::Features(const std::vector<TensorInfo>& inputs, ReadOptions::Use use,
                   SampleFormat& format)
    : use_(use), format_(format) {
  std::vector<std::string> names;
  for (const TensorInfo& input : inputs) {
    // A model that computes its own loss takes the labels too.
    if (input.name == "labels") continue;
    names.push_back(input.name);
    input_ = input;
  }
  require<InputError>(names.size() == 1,
                      "rows suit a model with \"input_ids\" or with one input of numbers, but this "
                      "one takes {}",
                      quoted_list(names));
}

void Features::choose_columns(const Row& first) {
  std::vector<std::string>& columns = format_.feature_columns;
  const auto is_there = [&](const std::string& name) { return first.find(name) != nullptr; };
  const auto is_label = [&](const std::string& name) {
    return is_same_word(name, format_.label_column);
  };
  // Training may start anew on another table, or with a former feature as its label.
  if (use_ == ReadOptions::Use::training &&
      (std::ranges::none_of(columns, is_there) || std::ranges::any_of(columns, is_label)))
    columns.clear();
  if (columns.empty()) {
    for (const Cell& cell : first.cells) {
      // pandas writes its index as a column with no name.
      if (!cell.name.empty() && !is_label(cell.name)) columns.push_back(cell.name);
    }
  }
  require<InputError>(!columns.empty(), "it has no column of features beside the label");
  for (const std::string& name : columns) places_.push_back(&first.at(name) - first.cells.data());

  const std::vector<Dim> declared = input_.shape.value_or(std::vector<Dim>(2, ""));
  for (size_t axis = 1; axis < declared.size(); ++axis) {
    const int64_t* size = fixed_size(declared[axis]);
    shape_.push_back(size ? *size : std::ssize(columns));
  }
  require<InputError>(element_count(shape_) == std::ssize(columns),
                      "the input \"{}\" is {}, but the table has {} feature(s): {}\n  hint: each "
                      "column but \"{}\" is a feature.",
                      input_.name, describe_type(input_), columns.size(), quoted_list(columns),
                      format_.label_column);
}

void Features::add(const Row& row, NumberReader& numbers) {
  if (count_++ == 0) choose_columns(row);
  for (size_t i = 0; i < places_.size(); ++i) {
    const std::string& name = format_.feature_columns[i];
    size_t& place = places_[i];
    if (place >= row.cells.size() || !is_same_word(row.cells[place].name, name))
      place = &row.at(name) - row.cells.data();
    const std::string& text = row.cells[place].value;
    const std::optional<double> value = numbers.read(text, row.allows_decimal_commas);
    if (!value)
      fail<InputError>(R"("{}" must be a finite number, but is "{}")", name, excerpt(text));
    // The values are kept whole, since the input may be f64 or hold integers.
    values_.append({reinterpret_cast<const char*>(&*value), sizeof(double)});
  }
}

Tensors Features::arrays() && {
  shape_.insert(shape_.begin(), count_);
  return {{input_.name, std::move(values_).to_tensor(DType::f64, shape_)}};
}

}  // namespace taut
