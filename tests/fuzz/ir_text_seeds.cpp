// Writes an example of each primitive, and some random graphs, to the folder that it is given.

#include <filesystem>
#include <fstream>

#include "ir/text.hpp"
#include "support/examples.hpp"
#include "support/random_graphs.hpp"

int main(int count, char** arguments) {
  if (count != 2) return 2;
  const std::filesystem::path folder = arguments[1];
  std::filesystem::create_directories(folder);
  std::vector<taut::Graph> graphs = taut::primitive_examples();
  for (uint32_t seed = 0; seed < 4; ++seed) graphs.push_back(taut::random_graph(seed, 1));
  for (size_t i = 0; i < graphs.size(); ++i)
    std::ofstream(folder / std::to_string(i)) << taut::print(graphs[i]);
}
