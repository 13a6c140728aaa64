#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>

#include "base/file.hpp"

namespace taut {

/// A tensor outside the budget's memory, in equal rows.
struct Remote {
  const File* file = nullptr;
  /// Without a file, the offset counts from here, and the tensor is only read.
  const char* mapped = nullptr;
  int64_t offset = 0;
  int64_t rows = 1, row_stride = 0;
};

/// Loads and stores tensors on a thread of its own, in the order in which they were asked for.
class Mover {
 public:
  struct Move {
    Remote remote;
    std::byte* memory;
    int64_t bytes;
    bool is_store;
  };

  Mover();
  Mover(const Mover&) = delete;
  Mover& operator=(const Mover&) = delete;
  ~Mover();

  /// Returns a ticket.
  int64_t start(const Move& move);
  /// Throws the Error of any move that has failed. None is made after that one.
  void wait(int64_t ticket);
  /// Waits for all, and forgets a failure. Returns whether there was none.
  bool settle();

 private:
  void work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Move> queue_;
  int64_t finished_ = 0;
  std::exception_ptr failure_;
  bool is_closing_ = false;
  std::thread thread_;
};

}  // namespace taut
