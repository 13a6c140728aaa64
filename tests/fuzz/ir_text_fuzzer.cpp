// Parses the IR's text. What was parsed must be printed, and parsed again as the same.

#include "fuzz/fuzzer.hpp"
#include "ir/text.hpp"
#include "support/primitives.hpp"

namespace taut {

void fuzz(std::string_view bytes) {
  Graph graph;
  if (!is_accepted([&] { graph = parse(bytes); })) return;
  const std::string text = print(graph);
  ensure(print(parse(text)) == text, "the graph changed:\n{}", text);
}

}  // namespace taut
