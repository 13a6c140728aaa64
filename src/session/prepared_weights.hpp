#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "session/weights.hpp"

namespace taut {

/// What programs make of fixed weights before they run: folded, rounded and packed copies. Programs
/// share the equal ones, and a copy goes with the last program that reads it.
class PreparedWeights {
 public:
  PreparedWeights(const Weights& weights, Backend& backend)
      : weights_(weights), backend_(backend) {}

  /// Completes the binding, which is good for as long as the caller holds what is returned.
  std::vector<DeviceMemory> bind(const Program& program, Binding& binding);

  /// The copies that exist and that the program reads, and the bytes of the others.
  std::pair<std::vector<DeviceMemory>, int64_t> divide(const Program& program) const;

 private:
  struct Copy {
    Region formula;
    std::weak_ptr<std::byte> memory;
    int64_t bytes;
  };

  /// Null if there is none.
  DeviceMemory find(const Program::State& state) const;
  DeviceMemory make(const Program::State& state) const;

  const Weights& weights_;
  Backend& backend_;
  /// By the names of their weights, and their packing.
  std::multimap<std::vector<std::string>, Copy> copies_;
};

}  // namespace taut
