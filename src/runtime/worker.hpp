#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

namespace taut {

/// Does jobs on a thread of its own, in the order in which they were started.
class Worker {
 public:
  Worker();
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  /// Returns a ticket for `wait`.
  int64_t start(std::function<void()> job);
  /// Throws the error of any job that has failed. The jobs after such a one are skipped.
  void wait(int64_t ticket);
  /// Waits for all jobs, and forgets any failure.
  void drain();

 private:
  void work();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> queue_;
  int64_t finished_ = 0;
  std::exception_ptr failure_;
  bool is_closing_ = false;
  std::thread thread_;
};

}  // namespace taut
