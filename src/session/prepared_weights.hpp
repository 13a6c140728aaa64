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

  /// Returns the existing copies that the program reads, and the size of all other copies.
  std::pair<std::vector<DeviceMemory>, int64_t> partition(const Program& program) const;

 private:
  struct Copy {
    Region formula;
    std::weak_ptr<std::byte> memory;
    int64_t bytes;
  };

  /// Returns null if there is no such copy.
  DeviceMemory find(const Program::State& state) const;
  DeviceMemory make(const Program::State& state) const;

  const Weights& weights_;
  Backend& backend_;
  /// The key has a copy's packing and the names of its weights.
  std::multimap<std::vector<std::string>, Copy> copies_;
};

}  // namespace taut
