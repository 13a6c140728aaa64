#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "compile/compile.hpp"
#include "passes/more_padding.hpp"

// A job's *frozen part* computes, for each sample, tensors that depend on nothing but that sample,
// weights that are not trained, and constants. So its results can be kept from epoch to epoch.

namespace taut {

/// The shapes of the arrays of some samples.
struct SampleShapes {
  Shapes shapes;
  /// These arrays hold `count` samples along axis 0. The others never change.
  std::vector<std::string> of_samples;
  int64_t count = 0;

  /// Returns the shapes for another number of samples.
  SampleShapes with_count(int64_t samples) const;
};

/// The types of one sample's results, by their stored names.
using ResultTypes = std::map<std::string, TensorType>;

// These import the model, and throw what the import does. That includes an InputError if the values
// of the data decide a shape. `updated` is what updated_statistics returns for the training job.

std::set<std::string> updated_statistics(const PreparedModel& model, const Job& job,
                                         const SampleShapes& samples);

struct FrozenPart {
  /// The tensors that the rest of the job reads. There are none if storing them does not pay.
  std::vector<std::string> results;
  int64_t bytes = 0;
};

/// Chooses the frozen part that saves most, for an epoch of so many `groups` of such samples.
FrozenPart choose_frozen_part(const PreparedModel& model, const Job& job,
                              const std::set<std::string>& updated, const SampleShapes& samples,
                              int64_t groups, Backend& backend);

/// Returns the types of the `results`, if it can prove that a sample has the same ones
/// in any place of a batch of either shapes, whatever the other samples are.
std::optional<ResultTypes> prove_frozen_part(const PreparedModel& model, const Job& job,
                                             const std::vector<std::string>& results,
                                             const std::set<std::string>& updated,
                                             const SampleShapes& one, const SampleShapes& other);

/// Returns a proof that a sample's `results` in a group of the `shorter` shapes also serve for the
/// `longer` ones. The proof takes the arrays of one sample.
std::optional<PaddingProof> prove_padding_idle(const PreparedModel& model, const Job& job,
                                               const std::vector<std::string>& results,
                                               const std::set<std::string>& updated,
                                               const SampleShapes& shorter,
                                               const SampleShapes& longer);

}  // namespace taut
