#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backend/backend.hpp"
#include "ops/communication.hpp"

namespace taut {

/// This process's connection to the other ranks: all that Taut asks of MPI. One thread makes the
/// calls, in the order in which they were asked for. If one fails, MPI ends the job.
class Network {
 public:
  /// Whether a launcher such as mpirun started several processes, or the application started MPI.
  static bool is_launched();
  /// Throws UnsupportedError if Taut was built without MPI.
  static void require_support();
  /// Starts MPI the first time, unless the application has. Throws UnsupportedError if it joins
  /// another number of ranks than the launcher started.
  static Network& get();

  virtual ~Network() = default;
  virtual int rank() const = 0;
  virtual int size() const = 0;

  /// Starts a collective in place, on the back end's memory, and returns a ticket. For a scatter or
  /// a gather, `type` is that of all rows.
  virtual int64_t start(Collective kind, const Ints& ranks, Backend& backend, std::byte* data,
                        const TensorType& type) = 0;
  virtual void wait(int64_t ticket) = 0;

  /// Returns false if the peer has ended its exchanges instead of sending.
  virtual bool exchange(int peer, const std::vector<std::string_view>& sent,
                        const std::vector<std::span<char>>& received) = 0;
  /// Tells these peers that nothing more will come, and discards what they send until they say the
  /// same. So a rank that has failed leaves none waiting.
  virtual void end_exchanges(const Ints& peers) = 0;

  /// Returns the messages of all ranks, in their order.
  virtual std::vector<std::string> all_gather(const std::string& message) = 0;
  virtual void broadcast(std::span<char> bytes, int root) = 0;

  /// Returns false once the application has ended MPI.
  virtual bool is_open() = 0;
  /// Ends MPI if Taut started it. It waits for all ranks.
  virtual void close() = 0;
  /// Ends all ranks with a failing status.
  [[noreturn]] virtual void abort() = 0;
};

}  // namespace taut
