// Reads the same text as a vocabulary of either kind, as options, and as the command's config.

#include "cli/config.hpp"
#include "cli/flags.hpp"
#include "fuzz/fuzzer.hpp"
#include "support/files.hpp"
#include "taut/ctc.hpp"
#include "taut/options.hpp"

namespace taut {
namespace {

void use_vocabulary(const std::string& path) {
  const auto vocabulary = ctc::Vocabulary::open(path);
  const int64_t last = std::ssize(vocabulary.tokens()) - 1;
  vocabulary.blank();
  vocabulary.word_separator();
  vocabulary.encode(vocabulary.decode({0, last / 2, last}));
}

}  // namespace

void fuzz(std::string_view bytes) {
  static const TempFolder folder;
  is_accepted([&] { use_vocabulary(folder.write("tokens.txt", bytes)); });
  const std::string json = folder.write("settings.json", bytes);
  is_accepted([&] { use_vocabulary(json); });
  TrainerOptions options;
  is_accepted([&] { read_options(bytes, options); });
  try {
    std::vector<std::string> words = {"train", "--config", json};
    cli::take_config(words, [](const std::string& name) { return name == "--memory"; });
  } catch (const cli::UsageError&) {
    return;
  }
}

}  // namespace taut
