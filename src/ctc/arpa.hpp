#pragma once

#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/dense_map.hpp"
#include "ctc/ngrams.hpp"

namespace taut::ctc {

/// The contents of an ARPA file.
struct Arpa {
  /// The number of n-grams of each order in the file.
  std::vector<int64_t> counts;
  /// A deque leaves its strings in place, so the keys of `ids` can point into them.
  std::deque<std::string> words;
  DenseMap<std::string_view, WordId> ids;
  std::optional<WordId> sentence_start, sentence_end;
  /// If the file gives <unk> no probability, it gets that of the rarest word.
  WordId unknown = 0;
  Ngrams ngrams;
};

/// Fills an empty `model` from the file. Throws an InputError that names the line.
void read_arpa(const std::string& path, Arpa& model);

}  // namespace taut::ctc
