#include "api/fit.hpp"

#include <Random123/philox.h>

#include <algorithm>
#include <chrono>

#include "api/inputs.hpp"
#include "api/training_routines.hpp"

namespace taut {
namespace {

constexpr int64_t default_batch_size = 32;

/// The first input whose axis 0 has a declared size, if any, and that size.
std::optional<std::pair<TensorInfo, int64_t>> fixed_batch(const std::vector<TensorInfo>& inputs) {
  for (const TensorInfo& input : inputs) {
    if (!input.shape || input.shape->empty()) continue;
    const auto* size = std::get_if<int64_t>(&input.shape->front());
    if (size && *size > 0) return std::pair(input, *size);
  }
  return std::nullopt;
}

/// A data set cut into batches, of which the last may be short.
class Batches {
 public:
  Batches(const std::vector<TensorInfo>& inputs, const Dataset& data, const FitOptions& options,
          std::string_view role)
      : data_(only_inputs(inputs, data)),
        samples_(data_.size()),
        used_(samples_),
        size_(choose_batch_size(inputs, options.batch_size)) {
    require<InputError>(samples_ > 0, "the {} data has no samples", role);
    if (!fixed_batch(inputs) || samples_ % size_ == 0) return;
    require<InputError>(samples_ > size_,
                        "the {} data has {} samples, but the model was exported for batches of {}",
                        role, samples_, size_);
    used_ -= samples_ % size_;
    const std::string warning = fmt::format(
        "the model was exported for batches of exactly {}, so {} of the {} {} samples are left out "
        "of each epoch",
        size_, samples_ - used_, samples_, role);
    options.on_warning ? options.on_warning(warning) : fmt::print(stderr, "warning: {}\n", warning);
  }

  int64_t samples() const { return samples_; }
  int64_t count() const { return (used_ - 1) / size_ + 1; }
  int64_t size_of(int64_t batch) const { return std::min(size_, used_ - batch * size_); }

  Tensors read(int64_t batch, std::span<const int64_t> order) const {
    return data_.rows(order.subspan(batch * size_, size_of(batch)));
  }

 private:
  static Dataset only_inputs(const std::vector<TensorInfo>& inputs, const Dataset& data) {
    require_all_given(inputs, keys_of(data.shapes()));
    std::vector<std::string> names;
    names.reserve(inputs.size());
    for (const TensorInfo& input : inputs) names.push_back(input.name);
    return data.selected(names);
  }

  Dataset data_;
  int64_t samples_, used_, size_;
};

struct WeightedMean {
  double total = 0, weight = 0;

  void add(double value, double its_weight) {
    total += value * its_weight;
    weight += its_weight;
  }
  double value() const { return weight == 0 ? 0 : total / weight; }
};

/// Tells the user where the run had got to when `work` failed.
template <class Work>
auto during(std::string_view what, int64_t epoch, int64_t batch, const Work& work) {
  try {
    return work();
  } catch (Error& error) {
    add_context(error, fmt::format("{} stopped at step {} of epoch {}", what, batch + 1, epoch));
    throw;
  }
}

void validate_epoch(const FitTarget& target, const Batches& batches, EpochReport& report) {
  const Ints order = indices_up_to(batches.samples());
  WeightedMean loss, accuracy;
  for (int64_t i = 0; i < batches.count(); ++i) {
    const Tensors results = during("validation", report.epoch, i,
                                   [&] { return target.evaluate(batches.read(i, order)); });
    const bool has_labels = results.contains(label_count_name);
    const double weight =
        has_labels ? results.at(label_count_name).item() : static_cast<double>(batches.size_of(i));
    loss.add(results.at("loss").item(), weight);
    if (has_labels) {
      accuracy.add(results.at("accuracy").item(), weight);
      report.validation_accuracy = accuracy.value();
    }
  }
  report.validation_loss = loss.value();
}

double train_epoch(const FitTarget& target, const Batches& batches, const FitOptions& options,
                   int64_t epoch) {
  const Ints order = (options.shuffle ? target.next_order : indices_up_to)(batches.samples());
  WeightedMean loss;
  for (int64_t i = 0; i < batches.count(); ++i) {
    const Tensors results =
        during("training", epoch, i, [&] { return target.step(batches.read(i, order)); });
    loss.add(results.at("loss").item(), static_cast<double>(batches.size_of(i)));
    if (options.on_step) options.on_step({epoch, i + 1, batches.count(), loss.value()});
  }
  return loss.value();
}

}  // namespace

int64_t choose_batch_size(const std::vector<TensorInfo>& inputs, std::optional<int64_t> requested) {
  const auto fixed = fixed_batch(inputs);
  const int64_t size = requested.value_or(fixed ? fixed->second : default_batch_size);
  require<InputError>(size > 0, "the batch size must be at least 1, but is {}", size);
  if (fixed && size != fixed->second) {
    fail<InputError>(
        "the batch size must be {}, not {}, because the input \"{}\" is declared as {}\n  hint: "
        "export the model with a dynamic batch axis to use others.",
        fixed->second, size, fixed->first.name, describe_type(fixed->first));
  }
  return size;
}

std::vector<EpochReport> run_epochs(const FitTarget& target, const Dataset& data,
                                    const FitOptions& options) {
  require<InputError>(options.epochs >= 0, "epochs must be 0 or more, but is {}", options.epochs);
  const Batches training(target.inputs, data, options, "training");
  std::optional<Batches> validation;
  if (options.validation) {
    // Faults in the validation data should not wait for the end of the first epoch.
    try {
      validation.emplace(target.inputs, *options.validation, options, "validation");
      target.check_evaluation(validation->read(0, indices_up_to(validation->size_of(0))));
    } catch (InputError& error) {
      add_context(error, "cannot use the validation data");
      throw;
    }
  }

  std::vector<EpochReport> reports;
  for (int64_t epoch = 1; epoch <= options.epochs; ++epoch) {
    const auto start = std::chrono::steady_clock::now();
    EpochReport report = {epoch, train_epoch(target, training, options, epoch)};
    if (validation) validate_epoch(target, *validation, report);
    report.seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    reports.push_back(report);
    if (options.on_epoch) options.on_epoch(report);
  }
  return reports;
}

// Fisher-Yates. With 64 random bits, the bias of the remainder is far too small to matter.
std::vector<int64_t> shuffled_order(int64_t count, uint64_t seed, uint64_t epoch) {
  Ints order = indices_up_to(count);
  for (uint64_t i = 1; i < order.size(); ++i) {
    const uint64_t bits = r123::Philox2x64()({{i, epoch}}, {{seed}})[0];
    std::swap(order[i], order[bits % (i + 1)]);
  }
  return order;
}

}  // namespace taut
