// Times the packer. `make bench-packing` runs this.
//
//   packing [PROBLEM.csv ...]
//
// A problem has a header, and then "id,lower,upper,size" for each buffer, which is live from lower
// to just before upper. It is to be packed into its lower bound.

#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <fstream>
#include <random>
#include <string>

#include "memory/pack.hpp"

namespace {

using namespace taut::memory;

std::vector<Block> read_problem(const char* path) {
  std::ifstream file(path);
  std::string skipped;
  std::getline(file, skipped);
  std::vector<Block> blocks;
  char comma = 0;
  for (Block block; std::getline(file, skipped, ',') >> block.first >> comma >> block.last >>
                    comma >> block.bytes;) {
    --block.last;
    blocks.push_back(block);
  }
  return blocks;
}

/// Mostly brief, with one in ten kept as if for a backward pass.
std::vector<Block> many_blocks(int count) {
  std::mt19937 random(0);
  std::vector<Block> blocks;
  for (int i = 0; i < count; ++i) {
    const int last = i % 10 == 0 ? 2 * count - i : i + static_cast<int>(random() % 20);
    blocks.push_back({int64_t{64} << random() % 12, i, last});
  }
  return blocks;
}

void report(const char* title, const std::vector<Block>& blocks, int64_t effort) {
  const auto start = std::chrono::steady_clock::now();
  const int64_t bytes = pack(blocks, {.slack = 0, .effort = effort}).bytes;
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  std::printf("%s: %zu buffers in %" PRId64 " bytes, of at least %" PRId64 ", in %.2f s\n", title,
              blocks.size(), bytes, peak_bytes(blocks), time.count());
}

}  // namespace

int main(int count, char** arguments) {
  constexpr int64_t several_seconds = 4'000'000'000;
  for (int i = 1; i < count; ++i) {
    const std::vector<Block> blocks = read_problem(arguments[i]);
    if (blocks.empty()) return std::fprintf(stderr, "error: no buffers in %s\n", arguments[i]), 1;
    report(arguments[i], blocks, several_seconds);
  }
  report("random", many_blocks(100'000), SearchLimits().effort);
}
