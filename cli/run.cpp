#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "commands.hpp"
#include "data.hpp"
#include "joined_outputs.hpp"
#include "options.hpp"
#include "output_paths.hpp"
#include "progress_bar.hpp"
#include "taut/error.hpp"

namespace taut::cli {
namespace {

using Samples = std::vector<int64_t>;

/// Returns the batch size that the model fixes for these arrays, if it does.
std::optional<int64_t> fixed_batch_size(const Dataset& data,
                                        const std::vector<TensorInfo>& inputs) {
  const Shapes shapes = data.shapes();
  for (const auto& [name, dtype, shape] : inputs) {
    if (!shapes.contains(name) || !shape || shape->empty()) continue;
    const auto* size = std::get_if<int64_t>(&shape->front());
    if (size && *size > 0) return *size;
  }
  return std::nullopt;
}

/// Samples that can share a batch, with the length of each array that is given by lengths.
using Groups = std::map<std::map<std::string, int64_t>, Samples>;

/// A model need not have a mask, so padding could change a result. Only an array whose length the
/// model fixes is padded, and that does not depend on the other samples.
Groups group_by_length(const Dataset& data, const Paddings& fixed) {
  const auto lengths = data.lengths();
  Groups groups;
  for (int64_t sample = 0, count = data.size(); sample < count; ++sample) {
    Groups::key_type own;
    for (const auto& [name, all] : lengths)
      own[name] = fixed.contains(name) ? *fixed.at(name).length : all[sample];
    groups[own].push_back(sample);
  }
  return groups;
}

Tensors run_all(Predictor& predictor, const Model& model, const Feeding& data,
                std::optional<int64_t> batch_size) {
  const Paddings fixed = fixed_lengths(data.samples, predictor.inputs());
  if (!batch_size && data.samples.lengths().empty()) return predictor.run(read_all(data, fixed));
  const Groups groups = group_by_length(data.samples, fixed);
  // A model with a fixed batch size takes no short batch, so each is filled up.
  const std::optional<int64_t> full = fixed_batch_size(data.samples, predictor.inputs());
  if (groups.empty() || (groups.size() == 1 && !batch_size && !full))
    return predictor.run(read_all(data, fixed));

  const int64_t samples = data.samples.size(), most = batch_size.value_or(full.value_or(samples));
  std::vector<BatchOutputs> batches;
  ProgressBar bar;
  for (int64_t done = 0; const auto& [lengths, group] : groups) {
    Paddings paddings;
    for (const auto& [name, length] : lengths) paddings[name] = {length};
    for (auto first = group.begin(); first != group.end();) {
      const int64_t count = std::min<int64_t>(most, group.end() - first);
      BatchOutputs& batch = batches.emplace_back(
          BatchOutputs{Samples(first, first + count), full ? most : count, {}});
      batch.outputs = predictor.run(read_batch(data, batch.samples, batch.rows, paddings));
      first += count;
      bar.show("sample", done += count, samples);
    }
  }
  return join_outputs(std::move(batches), model);
}

}  // namespace

void run_command(const RunFlags& flags, const Report& report) {
  check_outputs(flags);

  PredictorOptions options = predictor_options(flags.job);
  options.profile = flags.profile.is_wanted();
  const Model model(flags.job.model);
  Predictor predictor(model, options);
  const Feeding data =
      choose_arrays(open_data(flags.job.data), predictor.inputs(), predictor.optional_inputs());
  const Tensors outputs = run_all(predictor, model, data, flags.batch_size);
  if (flags.output && flags.output->ends_with(".npy") && outputs.size() > 1) {
    const auto ragged = Dataset(outputs).lengths();
    if (!ragged.empty()) {
      throw InputError(fmt::format(
          "the samples of \"{}\" differ in length, which an npy file cannot hold\n  hint: write an "
          "npz or safetensors file.",
          ragged.begin()->first));
    }
  }
  if (flags.output) save_tensors(*flags.output, outputs);
  if (flags.profile.trace) predictor.profile().save_trace(*flags.profile.trace);
  report.outputs(outputs,
                 flags.profile.is_printed ? std::optional(predictor.profile()) : std::nullopt);
}

}  // namespace taut::cli
