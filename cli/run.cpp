#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "commands.hpp"
#include "data.hpp"
#include "options.hpp"
#include "output_paths.hpp"
#include "progress_bar.hpp"
#include "taut/error.hpp"

namespace taut::cli {
namespace {

bool fixes_batch_size(const TensorInfo& input) {
  return input.shape && !input.shape->empty() &&
         std::holds_alternative<int64_t>(input.shape->front());
}

/// The shape of an output for all `samples`, given its shape for a batch of `batch_size`.
Shape whole_shape(const std::string& name, Shape shape, int64_t batch_size, int64_t samples) {
  if (shape.empty() || shape.front() != batch_size) {
    throw InputError(fmt::format(
        "cannot run in batches: \"{}\" has the shape [{}], not one row for each of {} samples\n"
        "  hint: without --batch-size, all the data runs at once.",
        name, fmt::join(shape, ","), batch_size));
  }
  shape.front() = samples;
  return shape;
}

/// Copies the first `count` rows of `batch` into `whole`, from row `first` on.
void copy_rows(const Tensor& batch, int64_t count, Tensor& whole, int64_t first) {
  const int64_t row_bytes = batch.byte_size() / batch.shape().front();
  std::memcpy(static_cast<std::byte*>(whole.mutable_data()) + first * row_bytes, batch.data(),
              count * row_bytes);
}

Tensors run_in_batches(Predictor& predictor, const Dataset& data, const Paddings& paddings,
                       int64_t batch_size) {
  const int64_t samples = data.size();
  if (samples == 0) return predictor.run(data.load());
  const int64_t batches = (samples - 1) / batch_size + 1;
  // A model with a fixed batch size takes no short batch, so the last one is filled up.
  const bool fill = std::ranges::any_of(predictor.inputs(), fixes_batch_size);

  Tensors outputs;
  ProgressBar bar;
  for (int64_t batch = 0; batch < batches; ++batch) {
    const int64_t first = batch * batch_size;
    const int64_t count = std::min(batch_size, samples - first);
    const int64_t fed = fill ? batch_size : count;
    for (const auto& [name, part] : predictor.run(read_batch(data, first, fed, paddings))) {
      const Shape shape = whole_shape(name, part.shape(), fed, samples);
      Tensor& whole = outputs.try_emplace(name, part.dtype(), shape).first->second;
      if (whole.shape() != shape) {
        throw InputError(fmt::format(
            R"(cannot run in batches: the rows of "{}" change shape between batches)", name));
      }
      copy_rows(part, count, whole, first);
    }
    bar.show("batch", batch + 1, batches);
  }
  return outputs;
}

}  // namespace

void run_command(const RunFlags& flags, const Report& report) {
  check_outputs(flags);

  PredictorOptions options = predictor_options(flags.job);
  options.profile = flags.profile.is_wanted();
  Predictor predictor(flags.job.model, options);
  const Dataset data = open_data(flags.job.data, predictor.inputs());
  const Paddings paddings = fixed_lengths(data, predictor.inputs());
  const Tensors outputs = flags.job.batch_size
                              ? run_in_batches(predictor, data, paddings, *flags.job.batch_size)
                              : predictor.run(read_all(data, paddings));
  if (flags.output) save_tensors(*flags.output, outputs);
  if (flags.profile.trace) predictor.profile().save_trace(*flags.profile.trace);
  report.outputs(outputs,
                 flags.profile.is_printed ? std::optional(predictor.profile()) : std::nullopt);
}

}  // namespace taut::cli
