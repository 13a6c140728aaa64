// Cuts the text on standard input into samples for next-byte prediction.
//
//   gpt_data TRAINING.npz VALIDATION.npz < TEXT

#include <algorithm>
#include <cctype>
#include <iostream>
#include <string>
#include <vector>

#include "sizes.hpp"
#include "taut/taut.hpp"

namespace gpt {
namespace {

// Fixed, so that an epoch takes the same time however much text there is.
constexpr int64_t training_samples = 4096;
constexpr int64_t validation_samples = 256;

bool is_prose(unsigned char c) { return std::isalpha(c) || c == ',' || c == '.' || c == '\''; }

/// The plain words with one space between them, since markup would drown a small model.
std::string read_words(std::istream& in) {
  std::string text;
  for (std::string word; in >> word;) {
    if (std::ranges::all_of(word, is_prose)) text += word + ' ';
  }
  return text;
}

/// Evenly spaced windows of the text. Each label is the byte that follows its token.
taut::Tensors windows(const std::string& text, int64_t count) {
  const int64_t starts = std::ssize(text) - context;
  if (starts <= 0) throw taut::Error("there is too little text");

  std::vector<int64_t> tokens;
  std::vector<int64_t> labels;
  for (int64_t window = 0; window < count; ++window) {
    const int64_t start = window * starts / count;
    for (int64_t i = start; i < start + context; ++i) {
      tokens.push_back(static_cast<unsigned char>(text[i]));
      labels.push_back(static_cast<unsigned char>(text[i + 1]));
    }
  }
  return {{"tokens", taut::Tensor({count, context}, tokens)},
          {"labels", taut::Tensor({count, context}, labels)}};
}

void write_data(const std::string& text, const char* training_path, const char* validation_path) {
  // Every tenth passage is held out, so that no validation byte is ever trained on.
  constexpr size_t passage = 256;
  std::string training;
  std::string validation;
  for (size_t start = 0; start < text.size(); start += passage) {
    (start / passage % 10 == 9 ? validation : training) += text.substr(start, passage);
  }
  taut::save_tensors(training_path, windows(training, training_samples));
  taut::save_tensors(validation_path, windows(validation, validation_samples));
  std::cout << training.size() << " bytes to train on, " << validation.size() << " held out\n";
}

}  // namespace
}  // namespace gpt

int main(int argc, char** argv) try {
  if (argc != 3) throw taut::Error("usage: gpt_data TRAINING.npz VALIDATION.npz < TEXT");
  gpt::write_data(gpt::read_words(std::cin), argv[1], argv[2]);
} catch (const taut::Error& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
