#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace taut {

/// What was done to a model, and what the user should know of it, in sentences.
struct Findings {
  /// Something that would train wrongly, and that the file holds too little to repair.
  struct Fault {
    /// Ends with the way forward.
    std::string message;
    /// The fault matters only if one of these is trained. With none, it always does.
    std::vector<std::string> weights;
    /// Whether stopping gradients by hand makes up for it.
    bool is_lost_stop = false;
  };

  std::vector<std::string> repairs;
  std::vector<Fault> faults;
  /// A Trainer prints these.
  std::vector<std::string> warnings;
  /// Ways in which the file differs from its original but trains soundly. Only `inspect` shows
  /// them.
  std::vector<std::string> notes;
  /// A warning that matters only to those who choose weights by name.
  std::string lost_names;
  /// For some initializers, more to say beside the reason for their role.
  std::map<std::string, std::string> remarks;

  /// Each of these three adds `what` with a list of the names, unless there are none.
  void add_repair(std::string_view what, const std::vector<std::string>& names);
  void add_note(std::string_view what, const std::vector<std::string>& names);
  void add_fault(std::string_view what, const std::vector<std::string>& weights,
                 std::string_view way_forward);

  /// Throws UnsupportedError for the first fault that bears on a run that trains these weights.
  void require_no_fault(const std::vector<std::string>& trained, bool stops_gradients) const;
};

}  // namespace taut
