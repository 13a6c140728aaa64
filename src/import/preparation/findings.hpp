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
    /// The message ends with a hint on how to avoid the fault.
    std::string message;
    /// The fault matters only if one of these is trained. With none, it always does.
    std::vector<std::string> weights;
    /// Whether the user can make up for the fault with stop_gradient.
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
  /// Extra remarks, by initializer, that are added to the reason for its role.
  std::map<std::string, std::string> remarks;

  /// These functions add `what` with a list of the names. They do nothing if the list is empty.
  void add_repair(std::string_view what, const std::vector<std::string>& names);
  void add_note(std::string_view what, const std::vector<std::string>& names);
  void add_fault(std::string_view what, const std::vector<std::string>& weights,
                 std::string_view way_forward);

  /// Throws UnsupportedError for the first fault that bears on a run that trains these weights.
  void require_no_fault(const std::vector<std::string>& trained, bool stops_gradients) const;
};

}  // namespace taut
