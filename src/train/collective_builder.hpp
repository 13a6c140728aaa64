#pragma once

#include <vector>

#include "ops/communication.hpp"

namespace taut {

/// Adds a rank's collectives to its graph, in one order.
class CollectiveBuilder {
 public:
  CollectiveBuilder(int rank, Value token) : rank_(rank), token_(token) {}

  /// Call this first. It returns a value that exists only once the checks have passed on all ranks.
  Value verdict(const Values& checks);

  struct Message {
    Value x;
    /// The ranks that take part, this one among them.
    Ints ranks;
  };

  /// Adds an all-reduce of one message, and waits for it at once.
  Value sum(const Message& message) { return in_bulk(Collective::sum, {message})[0]; }

  /// One collective for each message, with the small ones joined into buckets. A bucket is waited
  /// for only when later ones have started, so it travels while those are computed. Ranks must list
  /// the messages that they share in the same order.
  ///
  /// A sum keeps its shape. A scatter takes [n, m] and gives [m], and a gather the reverse.
  Values in_bulk(Collective kind, const std::vector<Message>& messages);

 private:
  int rank_;
  Value token_;
};

}  // namespace taut
