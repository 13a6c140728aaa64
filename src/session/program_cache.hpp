#pragma once

#include <list>
#include <optional>
#include <vector>

#include "compile/compile.hpp"
#include "session/prepared_weights.hpp"

namespace taut {

/// The programs that have been compiled for a session's jobs. A job is known by its address, so its
/// programs must be forgotten when it changes.
class ProgramCache {
 public:
  struct Entry {
    const Job* job;
    Signature signature;
    Compiled compiled;
    /// What the program takes of the budget while it is cached.
    int64_t bytes = 0;
    /// Where the program's state lies, once it has been about to run.
    std::optional<Binding> binding;
    /// The state's generation at binding; a mismatch means that the addresses are stale.
    int64_t generation = 0;
    std::vector<DeviceMemory> prepared;

    /// Whether it only records that the program for its packed sizes does not fit the budget.
    bool is_too_large() const { return compiled.program.blocks.empty(); }
  };

  /// Returns null unless a program suits the signature, the values that decided its shapes, and the
  /// batch's live rows. `live` gets those if it is empty and any program of this shape can find
  /// them.
  Entry* find(const Job& job, const Signature& signature, const ValueSource& values,
              bool needs_schedule, std::optional<LiveRows>& live);
  Entry& add(const Job& job, const Signature& signature, Compiled compiled);
  /// Returns the one that was last found or added.
  Entry& latest() { return entries_.front(); }
  void forget(const Job& job);
  int64_t bytes() const;
  /// Drops the programs that were used longest ago, until the others hold at most so many bytes.
  void shrink_to(int64_t most);
  /// Drops the planner's data of the latest program if that is large. A plan or a report that needs
  /// it later compiles the program again.
  void drop_large_schedule();
  /// Lets go of the programs' addresses and prepared weights, which the next run makes again.
  void unbind();

  /// The plan of the latest program counts neither the others nor their prepared weights. So this
  /// drops old ones until all fit its budget, those of other jobs first.
  void make_room(const PreparedWeights& prepared);

 private:
  /// Most of a program is the planner's data, which only reports and schedules read. This drops
  /// that of all but the latest, and returns whether there was any.
  bool drop_schedules();

  /// The most recently used comes first.
  std::list<Entry> entries_;
};

}  // namespace taut
