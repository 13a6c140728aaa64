// Continues a prompt, one byte at a time.
//
//   gpt_sample MODEL.onnx PROMPT

#include <algorithm>
#include <cmath>
#include <iostream>
#include <random>
#include <string>
#include <vector>

#include "sizes.hpp"
#include "taut/taut.hpp"

namespace gpt {
namespace {

constexpr int sample_bytes = 400;
/// Below 1, it favours the likelier bytes.
constexpr double temperature = 0.5;

char next_byte(taut::Predictor& predictor, const std::string& text, std::mt19937& random) {
  // The model is causal, so the zeros after a short text cannot affect it.
  const int64_t length = std::min<int64_t>(std::ssize(text), context);
  std::vector<int64_t> tokens(context);
  std::transform(text.end() - length, text.end(), tokens.begin(),
                 [](unsigned char byte) { return byte; });

  const taut::Tensors outputs = predictor.run({{"tokens", taut::Tensor({1, context}, tokens)}});
  const std::span<const float> logits =
      outputs.at("logits").values<float>().subspan((length - 1) * vocabulary, vocabulary);

  const float largest = std::ranges::max(logits);
  std::vector<double> odds;
  for (const float logit : logits) odds.push_back(std::exp((logit - largest) / temperature));
  return static_cast<char>(std::discrete_distribution<int>(odds.begin(), odds.end())(random));
}

}  // namespace
}  // namespace gpt

int main(int argc, char** argv) try {
  if (argc != 3 || *argv[2] == '\0') throw taut::Error("usage: gpt_sample MODEL.onnx PROMPT");
  taut::Predictor predictor(argv[1]);
  std::string text = argv[2];
  std::mt19937 random;
  for (int i = 0; i < gpt::sample_bytes; ++i) text += gpt::next_byte(predictor, text, random);
  std::cout << text << '\n';
} catch (const taut::Error& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
