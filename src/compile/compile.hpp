#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "backend/backend.hpp"
#include "compile/job.hpp"
#include "compile/live_rows.hpp"
#include "compile/prepared_model.hpp"
#include "import/import.hpp"
#include "runtime/program.hpp"

namespace taut {

/// What differs between the programs of one job.
struct Signature {
  Shapes shapes;
  int64_t micro_batches = 1;
  /// If probes can run, this holds the outputs of those that have. See Decisions.
  std::optional<std::vector<Tensor>> probed;
  /// The room for a loop whose trips are not fixed. See ImportOptions.
  int64_t provisional_trips = ImportOptions().provisional_trips;
  /// The optimizer state that stays in memory beside any program that does not use it.
  int64_t idle_state_bytes = 0;
  /// Whether the program may be one for only so many live rows as the batch has.
  bool packs_rows = false;
};

struct Compiled {
  Program program;
  /// Whether it only computes values that the job's shapes depend on. See Decisions.
  bool is_probe = false;
  /// The inputs and weights that decided a shape. The program is good only for these values.
  Tensors decisive;
  /// The part of the budget that it leaves to idle optimizer state.
  int64_t other_bytes = 0;
  /// What the whole job takes while this program runs, and what the compiler took to make it.
  int64_t running_bytes = 0, compiler_bytes = 0;
  /// Outputs of which only some entries along an axis count. The program returns how many under the
  /// key.
  std::map<std::string, std::pair<std::string, int>> row_counts;
  /// For each weight whose optimizer state is sharded, where this rank's share starts.
  Shards shards;
  /// It is null if the job never packs rows.
  std::shared_ptr<const RowChooser> rows;
  /// The program is good only for batches that have these LiveRows::sizes.
  Ints packed_sizes;

  int64_t needed_bytes() const { return program.plan.total_bytes + other_bytes; }
};

/// Returns the fastest program within the job's budget, or else the smallest. It has no side
/// effects.
Compiled compile(const PreparedModel& model, const Job& job, const Signature& signature,
                 const ValueSource& values, Backend& backend);

/// Returns the tensor with which each stage of the job's pipeline but the last should end.
std::vector<std::string> choose_cuts(const PreparedModel& model, const Job& job,
                                     const Signature& signature, const ValueSource& values,
                                     Backend& backend);

/// Returns the job's inputs, and then the model's optional ones that are given. Throws InputError
/// if one of those cannot be fed, such as a weight that is trained.
std::vector<TensorInfo> inputs_for(const PreparedModel& model, const Job& job, const Shapes& given);

}  // namespace taut
