#include "memory/peak.hpp"

#include <algorithm>
#include <climits>
#include <span>

#include "memory/pack.hpp"

namespace taut::memory {
namespace {

constexpr size_t most_holders = 5;

std::vector<Block> lifetimes(const Procedure& graph, bool is_main) {
  std::vector<Block> blocks;
  blocks.reserve(graph.tensors.size());
  for (const Variable& tensor : graph.tensors)
    blocks.push_back({tensor.external < 0 ? tensor.bytes : 0, INT_MAX, -1});
  const auto touch = [&](std::span<const int> tensors, int time) {
    for (const int tensor : tensors) {
      blocks[tensor].first = std::min(blocks[tensor].first, time);
      blocks[tensor].last = time;
    }
  };
  const auto count = static_cast<int>(graph.ops.size());
  touch(graph.inputs, 0);
  for (int i = 0; i < count; ++i) touch(graph.ops[i].operands, i), touch(graph.ops[i].results, i);
  touch(graph.outputs, count - 1);
  for (const auto* boundary : {&graph.inputs, &graph.outputs}) {
    for (const int tensor : *boundary) blocks[tensor].bytes *= is_main;
  }
  return blocks;
}

Peak find_peak(const Procedure& graph, bool is_main, const std::vector<Peak>& peaks) {
  if (graph.ops.empty()) return {};
  const std::vector<Block> blocks = lifetimes(graph, is_main);
  std::vector<int64_t> growth(graph.ops.size() + 1);
  for (const auto& [bytes, first, last] : blocks) {
    if (first <= last) growth[first] += bytes, growth[last + 1] -= bytes;
  }
  Peak peak;
  int when = 0;
  int64_t live = 0;
  for (int time = 0; time < std::ssize(graph.ops); ++time) {
    live += growth[time];
    if (live > peak.bytes) peak = {live}, when = time;
    for (const int callee : graph.ops[time].callees) {
      const Peak& inner = peaks[callee];
      if (live + inner.bytes > peak.bytes) peak = {live + inner.bytes, inner.holders}, when = time;
    }
  }
  for (size_t i = 0; i < blocks.size(); ++i) {
    const auto& [bytes, first, last] = blocks[i];
    if (bytes > 0 && first <= when && when <= last)
      peak.holders.emplace_back(describe(graph.tensors[i], graph.ops[first]), bytes);
  }
  std::ranges::stable_sort(peak.holders, {}, [](const auto& holder) { return -holder.second; });
  peak.holders.resize(std::min(peak.holders.size(), most_holders));
  return peak;
}

}  // namespace

std::string describe(const Variable& tensor, const Operation& writer) {
  if (tensor.names.empty()) return "a result of " + writer.name;
  return tensor.names[0] == "scratch" ? "the scratch of " + writer.name : tensor.names[0];
}

std::vector<Peak> find_peaks(const Module& module) {
  std::vector<Peak> peaks(module.graphs.size());
  for (const int graph : callees_first(module))
    peaks[graph] = find_peak(module.graphs[graph], graph == 0, peaks);
  return peaks;
}

}  // namespace taut::memory
