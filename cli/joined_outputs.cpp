#include "joined_outputs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "taut/error.hpp"

namespace taut::cli {
namespace {

int64_t product(Shape::const_iterator first, Shape::const_iterator end) {
  return std::accumulate(first, end, int64_t{1}, std::multiplies());
}

/// One batch's part of an output.
struct Part {
  /// Returns the shape that each sample has in it.
  Shape sample_shape(std::optional<int> axis) const {
    Shape own = shape;
    if (axis) own.erase(own.begin() + *axis);
    return own;
  }

  /// `first` counts the samples of earlier batches, and `offset` their bytes.
  int64_t first = 0, samples = 0, rows = 0, offset = 0, bytes = 0;
  Shape shape;
};

void for_each_part(const StoredOutput& output, const std::function<void(const Part&)>& visit) {
  Part part;
  for (int64_t at = 0; 8 * at < output.batches.size(); at += 3 + std::ssize(part.shape)) {
    const std::vector<int64_t> counts = output.batches.integers(at, 3);
    part.samples = counts[0], part.rows = counts[1];
    part.shape = output.batches.integers(at + 3, counts[2]);
    part.bytes = product(part.shape.begin(), part.shape.end()) * size_of(output.dtype);
    visit(part);
    part.first += part.samples, part.offset += part.bytes;
  }
}

std::optional<Part> find_part(const StoredOutput& output,
                              const std::function<bool(const Part&)>& is_wanted) {
  std::optional<Part> found;
  for_each_part(output, [&](const Part& part) {
    if (!found && is_wanted(part)) found = part;
  });
  return found;
}

bool is_open(const TensorInfo& info, size_t axis) {
  if (!info.shape || axis >= info.shape->size()) return false;
  const auto* size = std::get_if<int64_t>(&(*info.shape)[axis]);
  return !size || *size < 0;
}

/// Samples lie along axis 0, or along axis 1 where time or layers come first. There is no such axis
/// if each batch is one sample, and the output is all that sample's.
std::optional<int> sample_axis(const std::string& name, const StoredOutput& output,
                               const Model& model) {
  const auto lacks_rows = [&](size_t axis) {
    return find_part(output, [&](const Part& part) {
      return axis >= part.shape.size() || part.shape[axis] != part.rows;
    });
  };
  const std::vector<TensorInfo> outputs = model.outputs();
  const auto found = std::ranges::find(outputs, name, &TensorInfo::name);
  const TensorInfo declared = found == outputs.end() ? TensorInfo() : *found;
  const std::optional<Part> misfit = lacks_rows(0);
  const bool fits_first = !misfit, fits_second = !lacks_rows(1);
  // Where both fit, the batch's axis is the one that the model names as it names its inputs' first.
  const auto is_named_as_batch = [&](size_t axis) {
    return is_open(declared, axis) && std::ranges::any_of(model.inputs(), [&](const auto& input) {
             return is_open(input, 0) && input.shape->front() == (*declared.shape)[axis];
           });
  };
  if (fits_second && (!fits_first || (is_named_as_batch(1) && !is_named_as_batch(0)))) return 1;
  if (fits_first) return 0;
  if (!find_part(output, [](const Part& part) { return part.rows > 1; })) return std::nullopt;
  throw InputError(fmt::format(
      "cannot run in batches: \"{}\" has the shape [{}], not one row for each of {} samples\n"
      "  hint: --batch-size 1 gives each sample its own. Without --batch-size, samples of one "
      "length run at once.",
      name, fmt::join(misfit->shape, ","), misfit->rows));
}

/// Puts the samples of an output in the data's order.
class Joiner {
 public:
  Joiner(std::string name, StoredOutput output, const RunOrder& order, int64_t samples,
         const Model& model)
      : name_(std::move(name)),
        output_(std::move(output)),
        order_(order),
        samples_(samples),
        axis_(sample_axis(name_, output_, model)),
        first_(find_part(output_, [](const Part&) { return true; })->sample_shape(axis_)),
        is_ragged_(any_shape([&](const Shape& own) { return own != first_; })) {}

  void add_to(Tensors& joined) && {
    Shape shape = is_ragged_ ? describe_ragged(joined) : first_;
    if (!is_ragged_) shape.insert(shape.begin() + axis_.value_or(0), samples_);
    const int64_t bytes = product(shape.begin(), shape.end()) * size_of(output_.dtype);
    const bool is_in_place = !order_.table && axis_ != 1 && bytes == output_.bytes.size();
    Scratch whole;
    is_in_place ? void(whole = std::move(output_.bytes))
                : for_each_part(output_, [&](const Part& part) { place(part, whole); });
    joined[name_] = std::move(whole).to_tensor(output_.dtype, shape);
  }

 private:
  bool any_shape(const std::function<bool(const Shape&)>& test) const {
    return find_part(output_, [&](const Part& part) { return test(part.sample_shape(axis_)); })
        .has_value();
  }

  /// Adds the arrays beside an output whose samples differ in shape, and returns its whole shape.
  Shape describe_ragged(Tensors& joined) {
    const int64_t rank = std::ssize(first_);
    if (any_shape([&](const Shape& own) { return std::ssize(own) != rank; }))
      throw InputError(fmt::format(R"(the samples of "{}" differ in their number of axes)", name_));
    const bool has_rows = !any_shape([&](const Shape& own) {
      return !std::equal(own.begin() + 1, own.end(), first_.begin() + 1);
    });
    Scratch shapes, lengths;
    for_each_part(output_, [&](const Part& part) {
      const Shape own = part.sample_shape(axis_);
      for (const int64_t sample : order_.samples(part.first, part.samples))
        shapes.write_integers(sample * rank, own);
    });
    Shape whole = has_rows ? first_ : Shape(1);
    whole[0] = 0;
    for (int64_t sample = 0, start = 0; sample < samples_; ++sample) {
      const Shape own = shapes.integers(sample * rank, rank);
      const int64_t size = product(own.begin(), own.end()), length = has_rows ? own[0] : size;
      lengths.append_integer(length), starts_.append_integer(start);
      whole[0] += length, start += size * size_of(output_.dtype);
    }
    joined[name_ + ".lengths"] = std::move(lengths).to_tensor(DType::i64, {samples_});
    if (!has_rows)
      joined[name_ + ".shapes"] = std::move(shapes).to_tensor(DType::i64, {samples_, rank});
    return whole;
  }

  void place(const Part& part, Scratch& whole) const {
    if (part.bytes == 0) return;
    std::string stored(part.bytes, '\0'), own;
    output_.bytes.read(part.offset, stored);
    const std::string_view bytes = stored;
    // With the samples along axis 1, each has a piece in every step along axis 0.
    const int64_t steps = axis_ == 1 ? part.shape[0] : 1, piece = part.bytes / steps / part.rows;
    const std::vector<int64_t> samples = order_.samples(part.first, part.samples);
    for (int64_t row = 0, count = 1; row < part.samples; row += count) {
      // Samples of one shape that follow each other are written together.
      for (count = 1; !is_ragged_ && row + count < part.samples; ++count) {
        if (samples[row + count] != samples[row] + count) break;
      }
      own.clear();
      for (int64_t step = 0; step < steps; ++step) {
        const std::string_view run = bytes.substr((step * part.rows + row) * piece, count * piece);
        is_ragged_ ? void(own += run) : whole.write((step * samples_ + samples[row]) * piece, run);
      }
      if (is_ragged_) whole.write(starts_.integers(samples[row], 1)[0], own);
    }
  }

  std::string name_;
  StoredOutput output_;
  const RunOrder& order_;
  int64_t samples_;
  std::optional<int> axis_;
  /// The shape of the first sample that was run.
  Shape first_;
  bool is_ragged_;
  /// The first byte of each sample, if they are ragged.
  Scratch starts_;
};

}  // namespace

std::vector<int64_t> RunOrder::samples(int64_t first, int64_t count) const {
  if (table) return table->integers(first, count);
  std::vector<int64_t> all(count);
  std::iota(all.begin(), all.end(), first);
  return all;
}

void JoinedOutputs::add(const Tensors& outputs, int64_t samples, int64_t rows) {
  samples_ += samples;
  for (const auto& [name, value] : outputs) {
    StoredOutput& output = outputs_[name];
    output.dtype = value.dtype();
    output.bytes.append(value);
    for (const int64_t count : {samples, rows, std::ssize(value.shape())})
      output.batches.append_integer(count);
    for (const int64_t size : value.shape()) output.batches.append_integer(size);
  }
}

Tensors JoinedOutputs::join(const RunOrder& order, const Model& model) && {
  Tensors joined;
  for (auto& [name, output] : outputs_)
    Joiner(name, std::move(output), order, samples_, model).add_to(joined);
  return joined;
}

}  // namespace taut::cli
