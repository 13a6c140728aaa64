#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "commands.hpp"
#include "taut/data.hpp"
#include "taut/error.hpp"
#include "words.hpp"

namespace taut::cli {
namespace {

/// Returns the file's only array, or else the first of these names that it has.
std::string choose_array(const Dataset& file, const std::string& path,
                         const std::vector<std::string>& names) {
  const Shapes arrays = file.shapes();
  if (arrays.size() == 1) return arrays.begin()->first;
  for (const std::string& name : names) {
    if (arrays.contains(name)) return name;
  }
  throw InputError(fmt::format(R"({} holds {} arrays, and none is called "{}")", path,
                               arrays.size(), fmt::join(names, R"(" or ")")));
}

Tensor load_array(const Dataset& file, const std::string& name) {
  return file.selected({name}).load().at(name);
}

/// Probabilities would pass for logits, and give a poor result with no error.
bool starts_with_probabilities(const Tensor& scores) {
  const int64_t classes = scores.shape().back();
  double sum = 0;
  for (int64_t i = 0; i < std::min(classes, scores.size()); ++i) {
    const auto* at = static_cast<const std::byte*>(scores.data()) + i * size_of(scores.dtype());
    const double x = Tensor::borrow(scores.dtype(), {}, at).item();
    if (x < 0) return false;
    sum += x;
  }
  return classes > 1 && std::abs(sum - 1) < 1e-2;
}

struct Recording {
  Tensor scores;
  std::optional<Tensor> lengths;
  bool is_batch_major = false;

  int64_t classes() const { return scores.shape()[2]; }
};

Recording read_recording(const DecodeFlags& flags) {
  const Dataset file = Dataset::open(flags.scores);
  const std::string name = choose_array(file, flags.scores, {"log_probs", "logits"});
  Recording recording = {load_array(file, name)};
  auto& [scores, lengths, is_batch_major] = recording;
  const auto ragged = file.lengths();
  if (flags.lengths) {
    const Dataset other = Dataset::open(*flags.lengths);
    lengths = load_array(other, choose_array(other, *flags.lengths, {"input_lengths"}));
  } else if (name != "input_lengths" && file.shapes().contains("input_lengths")) {
    lengths = load_array(file, "input_lengths");
  } else if (ragged.contains(name)) {
    lengths = Tensor({std::ssize(ragged.at(name))}, ragged.at(name));
  }
  const Shape shape = scores.shape();
  if (shape.size() < 2 || shape.size() > 3 || shape.back() == 0) {
    throw InputError(
        fmt::format("the scores in {} must have axes for time and classes, and may have one for "
                    "the batch, but have the shape [{}]",
                    flags.scores, fmt::join(shape, ",")));
  }
  if (starts_with_probabilities(scores)) {
    throw InputError(flags.scores +
                     " holds probabilities, but their logarithms or logits are needed");
  }
  if (ragged.contains(name)) {
    is_batch_major = true;
    return recording;
  }
  if (shape.size() == 2) {
    scores = scores.reshaped({shape[0], 1, shape[1]});
    return recording;
  }
  // A few are samples, but many may as well be the frames of short samples, as in handwriting.
  constexpr int64_t most_evident_samples = 16;
  const int64_t fewer = std::min(shape[0], shape[1]);
  if (!flags.batch_major &&
      (shape[0] == shape[1] ? fewer > 1 : !lengths && fewer > most_evident_samples)) {
    throw InputError(fmt::format(
        "the scores in {} have the shape [{}], which does not show which axis is time\n  hint: "
        "--batch-major or --time-major says which comes first.",
        flags.scores, fmt::join(shape, ",")));
  }
  is_batch_major =
      flags.batch_major.value_or(lengths ? lengths->size() != shape[1] : shape[0] < shape[1]);
  return recording;
}

/// Some files leave the blank out. Others end in markers, such as "#0" or "<s>", that have no
/// class.
ctc::Vocabulary read_vocabulary(const DecodeFlags& flags, const std::string& path,
                                int64_t classes) {
  const ctc::Vocabulary vocabulary = ctc::Vocabulary::open(path);
  std::vector<std::string> tokens = vocabulary.tokens();
  while (std::ssize(tokens) > classes && tokens.back().size() > 1 &&
         tokens.back().find_first_of("#<[") == 0)
    tokens.pop_back();
  const bool lacks_blank = !vocabulary.blank() && std::ssize(tokens) == classes - 1;
  const std::string mismatch = fmt::format("{} has {} tokens, but the scores have {} classes", path,
                                           vocabulary.tokens().size(), classes);
  if (lacks_blank && flags.blank && *flags.blank < classes) {
    tokens.insert(tokens.begin() + *flags.blank, "<blank>");
  } else if (std::ssize(tokens) < classes && vocabulary.blank()) {
    // Hugging Face keeps the tokens that were added later in another file.
    fmt::print(stderr, "warning: {}; taking those that it lacks to be the last\n", mismatch);
  } else if (std::ssize(tokens) != classes) {
    throw InputError(
        mismatch + (lacks_blank
                        ? "\n  hint: if it leaves the blank out, --blank says which class that is."
                        : ""));
  }
  return ctc::Vocabulary(tokens);
}

ctc::Hotword make_hotword(const std::string& argument) {
  const auto [words, boost] = cut_at_last(argument, '=');
  const std::optional<double> number = parse_number<double>(boost);
  return {.boost = number, .text = number ? std::string(words) : argument};
}

std::vector<std::vector<ctc::Path>> find_paths(const DecodeFlags& flags, const Recording& recording,
                                               ctc::SearchOptions options) {
  const auto& [scores, lengths, is_batch_major] = recording;
  if (flags.greedy) {
    std::vector<std::vector<ctc::Path>> samples;
    for (const ctc::Path& path : ctc::greedy(scores, lengths, options.scores))
      samples.push_back({path});
    return samples;
  }
  const int64_t batch = scores.shape()[is_batch_major ? 0 : 1],
                time = scores.shape()[is_batch_major ? 1 : 0];
  options.plan = ctc::plan_inference(
      {scores.dtype(), batch, time, recording.classes(), options.beam_width}, flags.plan);
  return ctc::beam_search(scores, lengths, options);
}

}  // namespace

void decode_command(const DecodeFlags& flags, const Report& report) {
  const Recording recording = read_recording(flags);
  ctc::SearchOptions options = flags.search;
  // A log-softmax leaves log-probabilities as they are.
  options.scores = {flags.blank.value_or(0), true, recording.is_batch_major};
  std::optional<ctc::Vocabulary>& vocabulary = options.vocabulary;
  if (flags.vocabulary) {
    vocabulary = read_vocabulary(flags, *flags.vocabulary, recording.classes());
    if (!flags.blank) options.scores.blank = vocabulary->blank().value_or(0);
    for (const std::string& word : flags.hotwords) options.hotwords.push_back(make_hotword(word));
  }
  // The lexicon is read first, so that a mistake in it shows before a large model is loaded.
  if (flags.lexicon) options.lexicon = ctc::Lexicon::open(*flags.lexicon);
  if (flags.language_model)
    options.language_model = ctc::LanguageModel::open(*flags.language_model);

  Transcripts samples;
  for (const std::vector<ctc::Path>& paths : find_paths(flags, recording, options)) {
    std::vector<Transcript>& sample = samples.emplace_back();
    for (const ctc::Path& path : paths) {
      sample.push_back({path, vocabulary ? vocabulary->decode(path.labels)
                                         : fmt::format("{}", fmt::join(path.labels, " "))});
    }
  }
  report.transcripts(samples, options.top_paths > 1);
}

}  // namespace taut::cli
