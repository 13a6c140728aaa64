#include "cuda/simulator/threads.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <boost/context/fiber.hpp>
#include <cmath>
#include <mutex>
#include <utility>
#include <vector>

#include "base/errors.hpp"

namespace taut::cuda {
namespace {

constexpr int warp_size = 32, most_threads = 256;

enum class Stop : uint8_t { at_warp, at_block, done };

/// What the lanes of a warp give to one instruction.
using Exchange = std::array<std::array<unsigned, 6>, warp_size>;

struct Block {
  SimulatedMachine machine;
  HostKernel kernel;
  const void* arguments;
  std::array<boost::context::fiber, most_threads> fibers;
  boost::context::fiber scheduler;
  Stop stop;
  /// Threads write to `next`, and after they have waited they read what all of them wrote.
  Exchange *next = new Exchange, *exchanged = new Exchange;
  bool next_vote, vote, is_backwards;
};

// The fibers never end, so this is never destroyed.
Block& block = *new Block();

void wait(Stop stop) {
  block.stop = stop;
  block.scheduler = std::move(block.scheduler).resume();
}

bool sync_block(bool vote) {
  block.next_vote |= vote;
  wait(Stop::at_block);
  return block.vote;
}

unsigned own_lane() { return block.machine.thread.x % warp_size; }

unsigned shuffle_xor(unsigned x, int mask) {
  (*block.next)[own_lane()][0] = x;
  wait(Stop::at_warp);
  return (*block.exchanged)[own_lane() ^ mask][0];
}

/// The places of the elements are those of mma.m16n8k8 in the PTX manual.
void multiply_tf32(float* c, const unsigned* a, const unsigned* b) {
  (*block.next)[own_lane()] = {a[0], a[1], a[2], a[3], b[0], b[1]};
  wait(Stop::at_warp);
  const auto element = [](unsigned lane, unsigned word) {
    return std::bit_cast<float>((*block.exchanged)[lane][word] & 0xFFFFE000);
  };
  for (unsigned i = 0; i < 4; ++i) {
    const unsigned row = own_lane() / 4 + i / 2 * 8, column = own_lane() % 4 * 2 + i % 2;
    double sum = c[i];
    for (unsigned k = 0; k < 8; ++k)
      sum += double{element(row % 8 * 4 + k % 4, row / 8 + k / 4 * 2)} *
             element(column * 4 + k % 4, 4 + k / 4);
    c[i] = static_cast<float>(sum);
  }
}

Stop resume(int thread) {
  boost::context::fiber& fiber = block.fibers[thread];
  if (!fiber) {
    fiber = boost::context::fiber([](boost::context::fiber&& scheduler) -> boost::context::fiber {
      for (block.scheduler = std::move(scheduler);; wait(Stop::done))
        block.kernel(&block.machine, block.arguments);
    });
  }
  block.machine.thread.x = thread;
  fiber = std::move(fiber).resume();
  return block.stop;
}

/// Calls step(i) for each i below `count`, and returns where all have stopped.
Stop step_all(int count, const auto& step) {
  const Stop first = step(block.is_backwards ? count - 1 : 0);
  for (int i = 1; i < count; ++i) {
    if (step(block.is_backwards ? count - 1 - i : i) == first) continue;
    for (auto& fiber : block.fibers) fiber = {};
    fail<Error>("the threads of a block have come to different barriers");
  }
  return first;
}

Stop run_warp(int warp) {
  while (true) {
    const Stop stop =
        step_all(warp_size, [&](int lane) { return resume(warp * warp_size + lane); });
    if (stop != Stop::at_warp) return stop;
    std::swap(block.next, block.exchanged);
  }
}

}  // namespace

void run_grid(HostKernel kernel, const void* arguments, int64_t blocks, int threads,
              int64_t shared_bytes) {
  require<Error>(blocks > 0 && threads % warp_size == 0 && threads <= most_threads,
                 "a launch has a bad size");
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  std::vector<float> shared(shared_bytes / sizeof(float));
  block.machine = {
      {},          {},           {static_cast<unsigned>(threads)}, shared.data(), sync_block,
      shuffle_xor, multiply_tf32};
  block.kernel = kernel, block.arguments = arguments, block.is_backwards = !block.is_backwards;
  for (int64_t i = 0; i < blocks; ++i) {
    block.machine.block.x = block.is_backwards ? blocks - 1 - i : i;
    std::ranges::fill(shared, NAN);
    while (step_all(threads / warp_size, run_warp) != Stop::done)
      block.vote = std::exchange(block.next_vote, false);
  }
}

}  // namespace taut::cuda
