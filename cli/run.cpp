#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "commands.hpp"
#include "data.hpp"
#include "joined_outputs.hpp"
#include "options.hpp"
#include "output_paths.hpp"
#include "progress_bar.hpp"
#include "samples.hpp"
#include "taut/error.hpp"

namespace taut::cli {
namespace {

constexpr int64_t rows_at_once = 16;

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

/// The length of each ragged array. Samples that agree in these can share a batch.
using Lengths = std::map<std::string, int64_t>;

/// A model need not have a mask, so padding could change a result. By default only an array whose
/// length the model fixes is padded, and that does not depend on the other samples.
struct PaddingRule {
  Paddings fixed;
  /// Texts with a mask are padded to powers of two, up to this, so that few programs are compiled.
  int64_t longest_text = 0;
};

void visit_padded_lengths(const Dataset& data, const PaddingRule& rule,
                          const std::function<void(const Lengths&)>& visit) {
  Lengths padded;
  data.visit_lengths([&](const Lengths& own) {
    padded = own;
    for (auto& [name, length] : padded) {
      const auto rounded = static_cast<int64_t>(std::bit_ceil<uint64_t>(length));
      if (rule.longest_text > 0) length = std::min(rounded, rule.longest_text);
    }
    for (const auto& [name, padding] : rule.fixed) padded[name] = *padding.length;
    visit(padded);
  });
}

/// Returns the order in which the groups, which have these sizes, come one after another.
RunOrder order_by_group(const Dataset& data, const PaddingRule& rule,
                        std::map<Lengths, int64_t> sizes) {
  if (sizes.size() == 1) return {};
  auto& next_place = sizes;
  for (int64_t end = 0; auto& [lengths, size] : sizes) {
    size = std::exchange(end, end + size);
  }
  Scratch table;
  int64_t sample = 0;
  visit_padded_lengths(data, rule, [&](const Lengths& own) {
    table.write_integers(next_place[own]++, {&sample, 1});
    ++sample;
  });
  return {std::move(table)};
}

Tensors run_all(Predictor& predictor, const Model& model, const Feeding& data,
                std::optional<int64_t> batch_size, bool has_budget, int64_t longest_text) {
  const Paddings fixed = fixed_lengths(data.samples, predictor.inputs());
  const PaddingRule rule = {fixed, longest_text};
  std::map<Lengths, int64_t> groups;
  visit_padded_lengths(data.samples, rule, [&](const Lengths& own) { ++groups[own]; });
  if (batch_size && groups.empty() && data.samples.size() > 0) groups[{}] = data.samples.size();
  // A model with a fixed batch size takes no short batch, so each is filled up.
  const std::optional<int64_t> full = fixed_batch_size(data.samples, predictor.inputs());
  if (groups.empty() || (groups.size() == 1 && !batch_size && !full))
    return predictor.run(read_all(data, fixed));

  const int64_t samples = data.samples.size(), most = batch_size.value_or(full.value_or(samples));
  const RunOrder order = order_by_group(data.samples, rule, groups);
  // Calls visit(batch, count, rows). With `skips`, a group's batches of one shape count as one.
  const auto for_each_batch = [&](bool skips, const auto& visit) {
    for (int64_t done = 0; const auto& [lengths, size] : groups) {
      Paddings paddings;
      for (const auto& [name, length] : lengths) paddings[name] = {length};
      for (const int64_t end = done + size; done < end;) {
        const int64_t count = std::min(most, end - done), rows = full ? most : count;
        visit(read_batch(data, order.samples(done, count), rows, paddings), count, rows);
        done += skips ? (end - done) / count * count : count;
      }
    }
  };
  if (has_budget) {
    // A refusal then comes before any work, and its minimum serves the whole run.
    std::optional<BudgetError> largest;
    for_each_batch(true, [&](const Tensors& batch, int64_t /*count*/, int64_t /*rows*/) {
      try {
        predictor.plan(batch);
      } catch (const BudgetError& error) {
        if (!largest || error.minimum_bytes() > largest->minimum_bytes()) largest = error;
      }
    });
    if (largest) throw BudgetError(*largest);
  }
  JoinedOutputs outputs;
  ProgressBar bar;
  int64_t done = 0;
  for_each_batch(false, [&](const Tensors& batch, int64_t count, int64_t rows) {
    outputs.add(predictor.run(batch), count, rows);
    bar.show("sample", done += count, samples);
  });
  return std::move(outputs).join(order, model);
}

/// Returns the length of the longest text if padding can change no output, and otherwise 0.
int64_t longest_masked_text(const Dataset& data, const Model& model) {
  const Shapes shapes = data.shapes();
  const auto is_pooled = [](const TensorInfo& output) {
    return output.shape && output.shape->size() <= 2;
  };
  return shapes.contains("attention_mask") && std::ranges::all_of(model.outputs(), is_pooled)
             ? shapes.at("attention_mask")[1]
             : 0;
}

}  // namespace

void run_command(const RunFlags& flags, const Report& report) {
  check_outputs(flags);

  PredictorOptions options = predictor_options(flags.job);
  options.profile = flags.profile.is_wanted();
  const Model model = flags.job.model.open();
  const std::optional<Samples> rows =
      read_job_samples(flags.job, model, ReadOptions::Use::prediction);
  Predictor predictor(model, options);
  const Feeding data = choose_arrays(rows ? rows->data : open_data(flags.job.data),
                                     predictor.inputs(), predictor.optional_inputs());
  // A file of rows may have any size, so it never runs all at once.
  std::optional<int64_t> batch_size = flags.batch_size;
  if (rows && !batch_size)
    batch_size = fixed_batch_size(data.samples, predictor.inputs()).value_or(rows_at_once);
  const Tensors outputs = run_all(predictor, model, data, batch_size, options.memory.has_value(),
                                  rows ? longest_masked_text(data.samples, model) : 0);
  for (const auto& [name, value] : outputs) {
    if (flags.output && flags.output->ends_with(".npy") && outputs.contains(name + ".lengths")) {
      throw InputError(fmt::format(
          "the samples of \"{}\" differ in length, which an npy file cannot hold\n  hint: write an "
          "npz or safetensors file.",
          name));
    }
  }
  if (flags.output) {
    is_sample_file(*flags.output) ? save_predictions(*flags.output, outputs, model)
                                  : save_tensors(*flags.output, outputs);
  }
  if (flags.profile.trace) predictor.profile().save_trace(*flags.profile.trace);
  report.outputs(outputs,
                 flags.profile.is_printed ? std::optional(predictor.profile()) : std::nullopt);
}

}  // namespace taut::cli
