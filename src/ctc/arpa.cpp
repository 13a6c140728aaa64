// An ARPA file has the line \data\, a line "ngram N=COUNT" for each order, a section for each order
// under the heading \N-grams:, and the line \end\. A section's line holds a base-10 logarithm of a
// probability, N words, and perhaps the logarithm of a back-off weight.

#include "ctc/arpa.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numbers>

#include "ctc/line_reader.hpp"

namespace taut::ctc {
namespace {

/// By custom, this base-10 logarithm stands for the probability 0.
constexpr double log10_of_zero = -99;

bool is_possible(float log_probability) {
  return log_probability > static_cast<float>(log10_of_zero * std::numbers::ln10);
}

template <class Number>
bool parse(std::string_view text, Number& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size();
}

class ArpaReader {
 public:
  ArpaReader(const std::string& path, Arpa& model) : lines_(path), model_(model) {}

  void read() {
    // Tools write their own remarks before the header.
    while (!is_at("\\data\\"))
      require<InputError>(lines_.next(), R"(it is not an ARPA file: it has no line "\data\")");
    read_counts();
    for (size_t order = 1; order <= model_.counts.size(); ++order) read_section(order);
    expect("\\end\\");
  }

 private:
  struct Entry : Ngrams::Entry {
    int64_t line;
  };

  bool is_at(std::string_view heading) const {
    return lines_.fields().size() == 1 && lines_.fields()[0] == heading;
  }

  void expect(std::string_view heading) const {
    if (lines_.fields().empty()) lines_.refuse("the file ends before \"{}\"", heading);
    if (!is_at(heading))
      lines_.refuse(R"("{}" must come here, not "{}")", heading, excerpt(lines_.fields()[0]));
  }

  void read_counts() {
    std::vector<int64_t>& counts = model_.counts;
    int64_t total = 0;
    while (lines_.next() && lines_.fields()[0] == "ngram") {
      std::string text;
      for (const std::string_view field : lines_.fields().subspan(1)) text += field;
      const std::string start = fmt::format("{}=", counts.size() + 1);
      int64_t count = 0;
      if (!text.starts_with(start) || !parse(text.substr(start.size()), count) || count < 0)
        lines_.refuse(R"("ngram {}COUNT" must come here, not "ngram {}")", start, excerpt(text));
      if (count > Ngrams::most_ngrams - total)
        lines_.refuse("there are more n-grams than the limit of {}", Ngrams::most_ngrams);
      total += count;
      counts.push_back(count);
    }
    if (counts.empty() || counts[0] == 0)
      lines_.refuse("the header must count at least one word, as in \"ngram 1=20000\"");
    // A line takes at least 4 bytes. Counts that cannot be true are refused where a section ends.
    are_counts_plausible_ = total <= lines_.file_size() / 4;
    if (are_counts_plausible_) model_.ngrams.reserve(counts);
  }

  void read_section(size_t order) {
    expect(fmt::format("\\{}-grams:", order));
    const int64_t count = model_.counts[order - 1];
    std::vector<Entry> entries;
    if (are_counts_plausible_) entries.reserve(count + 1);
    while (lines_.next() && !lines_.fields()[0].starts_with('\\')) {
      if (std::ssize(entries) == count)
        lines_.refuse("there are more {}-grams than the {} that the header counts", order, count);
      entries.push_back(read_entry(order));
    }
    if (std::ssize(entries) < count) {
      lines_.refuse("the {} after {} of the {} {}-grams that the header counts",
                    lines_.fields().empty() ? "file ends" : "section ends", entries.size(), count,
                    order);
    }
    order == 1 ? find_markers(entries) : sort(entries);
    model_.ngrams.add_order(entries, order == model_.counts.size());
  }

  Entry read_entry(size_t order) {
    const std::span<const std::string_view> fields = lines_.fields();
    if (fields.size() != order + 1 && fields.size() != order + 2) {
      lines_.refuse(
          "a {}-gram needs a log-probability, its words and perhaps a back-off weight, which are "
          "{} or {} fields, but the line has {}",
          order, order + 1, order + 2, fields.size());
    }
    Entry entry = {{.context = Ngrams::root, .log_probability = logarithm(fields[0])},
                   lines_.line()};
    if (entry.log_probability > 0)
      lines_.refuse("the log-probability {} is above 0", excerpt(fields[0]));
    if (fields.size() == order + 2) entry.back_off = logarithm(fields.back());
    for (const std::string_view word : fields.subspan(1, order - 1)) {
      entry.context = model_.ngrams.find(entry.context, id_of(word));
      if (entry.context == Ngrams::root)
        lines_.refuse("the first {0} words of this n-gram are not among the {0}-grams", order - 1);
    }
    entry.word = order == 1 ? add_word(lines_.word(1)) : id_of(fields[order]);
    return entry;
  }

  float logarithm(std::string_view field) const {
    double number = 0;
    if (!parse(field, number) || std::isnan(number) || number > -log10_of_zero)
      lines_.refuse("a logarithm such as -1.25 must come here, not \"{}\"", excerpt(field));
    return static_cast<float>(std::max(number, log10_of_zero) * std::numbers::ln10);
  }

  WordId add_word(std::string_view word) {
    const auto id = static_cast<WordId>(model_.words.size());
    if (!model_.ids.insert(model_.words.emplace_back(word), id).second)
      lines_.refuse("the word \"{}\" is listed twice", excerpt(word));
    return id;
  }

  WordId id_of(std::string_view word) const {
    const WordId* id = model_.ids.find(word);
    if (!id) lines_.refuse("the word \"{}\" is not among the 1-grams", excerpt(word));
    return *id;
  }

  void find_markers(std::vector<Entry>& unigrams) {
    const auto either = [&](std::string_view small, std::string_view capital) {
      const WordId* id = model_.ids.find(model_.ids.contains(small) ? small : capital);
      return id ? std::optional(*id) : std::nullopt;
    };
    model_.sentence_start = either("<s>", "<S>");
    model_.sentence_end = either("</s>", "</S>");
    if (!either("<unk>", "<UNK>"))
      unigrams.push_back({{Ngrams::root, add_word("<unk>"), -INFINITY, 0}, 0});
    model_.unknown = *either("<unk>", "<UNK>");

    float& unknown = unigrams[model_.unknown].log_probability;
    if (is_possible(unknown)) return;
    unknown = 0;
    for (const Entry& entry : unigrams) {
      if (is_possible(entry.log_probability)) unknown = std::min(unknown, entry.log_probability);
    }
  }

  static void sort(std::vector<Entry>& entries) {
    const auto key = [](const Entry& entry) { return uint64_t{entry.context} << 32 | entry.word; };
    std::ranges::sort(entries, {}, key);
    const auto twin = std::ranges::adjacent_find(entries, {}, key);
    if (twin == entries.end()) return;
    const auto [first, second] = std::minmax(twin[0].line, twin[1].line);
    fail<InputError>("line {}: this n-gram is also in line {}", second, first);
  }

  LineReader lines_;
  Arpa& model_;
  bool are_counts_plausible_ = false;
};

}  // namespace

void read_arpa(const std::string& path, Arpa& model) { ArpaReader(path, model).read(); }

}  // namespace taut::ctc
