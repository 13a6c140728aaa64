#include "runtime/worker.hpp"

#include <utility>

namespace taut {

Worker::Worker() : thread_([this] { work(); }) {}

Worker::~Worker() {
  {
    const std::scoped_lock lock(mutex_);
    is_closing_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

int64_t Worker::start(std::function<void()> job) {
  const std::scoped_lock lock(mutex_);
  queue_.push_back(std::move(job));
  changed_.notify_all();
  return finished_ + std::ssize(queue_);
}

void Worker::wait(int64_t ticket) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return finished_ >= ticket; });
  if (failure_) std::rethrow_exception(failure_);
}

void Worker::drain() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return queue_.empty(); });
  failure_ = nullptr;
}

void Worker::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return is_closing_ || !queue_.empty(); });
    if (is_closing_) return;
    const std::function<void()> job = std::move(queue_.front());
    std::exception_ptr failure = failure_;
    lock.unlock();
    try {
      if (!failure) job();
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    failure_ = failure;
    queue_.pop_front();
    ++finished_;
    changed_.notify_all();
  }
}

}  // namespace taut
