#include "memory/peak.hpp"

#include <algorithm>

#include "memory/pack.hpp"

namespace taut::memory {
namespace {

constexpr size_t most_holders = 5;

std::vector<Block> lifetimes(const Procedure& graph, bool is_main) {
  Spans spans(graph);
  for (const int tensor : graph.inputs)
    spans.first[tensor] = 0, spans.last[tensor] = std::max(spans.last[tensor], 0);
  const int end = static_cast<int>(graph.ops.size()) - 1;
  for (const int tensor : graph.outputs)
    spans.first[tensor] = std::min(spans.first[tensor], end), spans.last[tensor] = end;
  std::vector<Block> blocks;
  blocks.reserve(graph.tensors.size());
  for (const Variable& tensor : graph.tensors) {
    const size_t i = blocks.size();
    blocks.push_back({tensor.external < 0 ? tensor.bytes : 0, spans.first[i], spans.last[i]});
  }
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
  return tensor.names[0] == scratch_name ? "the scratch of " + writer.name : tensor.names[0];
}

std::vector<Peak> find_peaks(const Module& module) {
  std::vector<Peak> peaks(module.graphs.size());
  for (const int graph : callees_first(module))
    peaks[graph] = find_peak(module.graphs[graph], graph == 0, peaks);
  return peaks;
}

}  // namespace taut::memory
