#include "runtime/mover.hpp"

#include <algorithm>
#include <utility>

#include "base/mapped_file.hpp"

namespace taut {
namespace {

void carry_out(const Mover::Move& move) {
  const auto& [file, mapped, offset, rows, row_stride] = move.remote;
  const size_t row_bytes = move.bytes / rows;
  for (int64_t row = 0; row < rows; ++row) {
    char* const memory = reinterpret_cast<char*>(move.memory) + row * row_bytes;
    const int64_t at = offset + row * row_stride;
    if (move.is_store) {
      file->write(at, {memory, row_bytes});
    } else if (file) {
      file->read(at, {memory, row_bytes});
    } else {
      read_in_pieces({mapped + at, row_bytes}, [&](std::string_view piece, int64_t start) {
        std::ranges::copy(piece, memory + start);
      });
    }
  }
}

}  // namespace

Mover::Mover() : thread_([this] { work(); }) {}

Mover::~Mover() {
  {
    const std::scoped_lock lock(mutex_);
    is_closing_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

int64_t Mover::start(const Move& move) {
  const std::scoped_lock lock(mutex_);
  queue_.push_back(move);
  changed_.notify_all();
  return finished_ + std::ssize(queue_);
}

void Mover::wait(int64_t ticket) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return finished_ >= ticket; });
  if (failure_) std::rethrow_exception(failure_);
}

bool Mover::settle() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return queue_.empty(); });
  return !std::exchange(failure_, nullptr);
}

void Mover::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return is_closing_ || !queue_.empty(); });
    if (is_closing_) return;
    const Move move = queue_.front();
    std::exception_ptr failure = failure_;
    lock.unlock();
    try {
      if (!failure) carry_out(move);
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
