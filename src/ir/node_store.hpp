#pragma once

#include <array>
#include <memory>
#include <memory_resource>
#include <optional>
#include <string_view>
#include <vector>

#include "ir/graph.hpp"

namespace taut {

/// What a graph's nodes are made of. A model repeats a few ops and types many times, so nodes
/// share those, and lie together in the order of their making. With each part in a heap block of
/// its own, a large graph's compile time goes to cache misses, most of them in the allocator.
class NodeStore {
 public:
  /// Stores the node. Its memory is not reused until the store is destroyed.
  OwnedNode keep(Node node);
  /// These return an equal op or list of types from a recent node, or else their argument.
  Op shared(Op op);
  SharedTypes shared(Types types);
  /// Makes an origin, which may outlive the store.
  Origin origin(std::string_view description);
  /// Returns the store of the graph's regions. They outlive the graph in its copies, and would keep
  /// all of its nodes in memory if they lay among them.
  const std::shared_ptr<NodeStore>& for_regions();

 private:
  /// The most recent op and types for each hash value.
  struct Recent {
    static constexpr size_t count = 251;
    std::array<std::optional<Op>, count> ops;
    std::array<SharedTypes, count> types;
  };

  struct alignas(Node) Room {
    Room() {}  // NOLINT(modernize-use-equals-default): that would clear it.
    std::array<std::byte, sizeof(Node)> bytes;
  };

  /// A chunk never grows beyond its first capacity, so nodes never move.
  std::vector<std::vector<Room>> chunks_;
  size_t node_count_ = 0;
  /// This is null while the graph is small, as most regions stay.
  std::unique_ptr<Recent> recent_;
  std::shared_ptr<std::pmr::monotonic_buffer_resource> origins_;
  std::shared_ptr<NodeStore> regions_;
};

}  // namespace taut
