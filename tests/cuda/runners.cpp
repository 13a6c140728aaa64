#include "cuda/runners.hpp"

#include "compile/assemble.hpp"
#include "cuda/backend.hpp"
#include "ir/rewrite.hpp"

namespace taut {

Runner gpu_runner(const Graph& graph) {
  // It is never destroyed, since the driver may shut down before the statics of this program.
  static const std::shared_ptr<Backend>& gpu =
      *new std::shared_ptr<Backend>(make_cuda_backend(false));
  return {graph, gpu, [&](Backend& backend) { return assemble(copy_of(graph), backend); }};
}

// The second run of the same launches is recorded, and so is a graph.
void for_each_runner(const Graph& graph, const RunnerTest& test) {
  Runner runner = gpu_runner(graph);
  for (const char* name : {"launched", "replayed"}) test(runner, name);
}

}  // namespace taut
