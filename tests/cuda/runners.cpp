#include "compile/assemble.hpp"
#include "cuda/backend.hpp"
#include "kernels/matching.hpp"

namespace taut {

// The second run of the same launches is recorded, and so is a graph.
void for_each_runner(const Graph& graph, const RunnerTest& test) {
  static const std::shared_ptr<Backend>& gpu =
      *new std::shared_ptr<Backend>(make_cuda_backend(false));
  Runner runner(graph, gpu, [&](Backend& backend) { return assemble(graph, backend); });
  for (const char* name : {"launched", "replayed"}) test(runner, name);
}

}  // namespace taut
