// Byte-pair encoding: a word starts as its characters, and the neighbours whose merge has the
// lowest rank are joined until none has a merge. A heap keeps that near linear for a huge word.

#include <algorithm>
#include <bit>

#include "base/errors.hpp"
#include "text/unicode.hpp"
#include "text/unknown_text.hpp"
#include "text/word_model.hpp"

namespace taut::text {
namespace {

struct Merge {
  int32_t left = -1;
  int32_t right = -1;
  uint32_t rank = 0;
  int32_t result = -1;
};

/// A hash table with linear probing, by the two ids.
class MergeTable {
 public:
  explicit MergeTable(size_t count) : slots_(std::bit_ceil(count + count / 2 + 1)) {}

  void add(const Merge& merge) { slots_[slot_of(merge.left, merge.right)] = merge; }
  const Merge* find(int32_t left, int32_t right) const {
    const Merge& merge = slots_[slot_of(left, right)];
    return merge.left < 0 ? nullptr : &merge;
  }

 private:
  size_t slot_of(int32_t left, int32_t right) const {
    const uint64_t key = static_cast<uint64_t>(left) << 24 ^ static_cast<uint64_t>(right);
    for (size_t slot = key * 0x9E3779B97F4A7C15 >> 36;; ++slot) {
      slot &= slots_.size() - 1;
      const Merge& merge = slots_[slot];
      if (merge.left < 0 || (merge.left == left && merge.right == right)) return slot;
    }
  }

  std::vector<Merge> slots_;
};

class Bpe {
 public:
  Bpe(const Setting& model, const Vocabulary& vocabulary, const StringList& merges)
      : vocabulary_(&vocabulary),
        merges_(merges.size() / 2),
        prefix_(model["continuing_subword_prefix"].text("")),
        suffix_(model["end_of_word_suffix"].text("")),
        fuses_unknown_(model["fuse_unk"].flag(false)),
        falls_back_(model["byte_fallback"].flag(false)),
        ignores_merges_(model["ignore_merges"].flag(false)) {
    if (!model["dropout"].is_null() && model["dropout"].number() != 0) model["dropout"].refuse();
    if (!model["unk_token"].is_null()) unknown_ = model["unk_token"].text();
    for (uint32_t rank = 0; rank < merges.size() / 2; ++rank) {
      const std::string_view left = merges[2 * rank], right = merges[2 * rank + 1];
      const auto id_of = [&](std::string_view token) {
        const std::optional<int32_t> id = vocabulary.find(token);
        require(id.has_value(),
                "the merge of \"{}\" and \"{}\" needs \"{}\", which model.vocab lacks", left, right,
                token);
        return *id;
      };
      std::string both(left);
      both += right.substr(std::min(prefix_.size(), right.size()));
      merges_.add({id_of(left), id_of(right), rank, id_of(both)});
    }
  }

  void operator()(Piece word, std::vector<Token>& out) const {
    if (ignores_merges_) {
      if (const auto id = vocabulary_->find(word.bytes)) return out.push_back(token_for(*id, word));
    }
    const size_t first = out.size();
    append_characters(word, out);
    if (out.size() - first > 1) out.resize(first + merge(&out[first], out.size() - first));
  }

 private:
  void append_characters(Piece word, std::vector<Token>& out) const {
    // As in Hugging Face's library, an unknown token waits for the next known character, so it
    // comes after any bytes that lie between.
    std::optional<Token> unknown;
    const auto flush_unknown = [&] {
      if (unknown) out.push_back(*unknown);
      unknown.reset();
    };
    std::string spelling;
    for (size_t begin = 0, end = 0; begin < word.size(); begin = end) {
      end = begin + character_length(word.bytes[begin]);
      const Piece character = word.slice(begin, end);
      spelling.clear();
      if (begin > 0) spelling += prefix_;
      spelling += character.bytes;
      if (end == word.size()) spelling += suffix_;

      if (const auto id = vocabulary_->find(spelling)) {
        flush_unknown();
        out.push_back(token_for(*id, character));
        continue;
      }
      if (falls_back_ && append_fallback_bytes(*vocabulary_, spelling, character, out)) continue;
      if (!unknown_) continue;
      const Token token = token_for(unknown_id(*vocabulary_, *unknown_), character);
      if (!fuses_unknown_) flush_unknown();
      unknown = Token{token.id, unknown ? unknown->begin : token.begin, token.end};
    }
    flush_unknown();
  }

  /// Merges the tokens in place, and returns how many are left.
  size_t merge(Token* tokens, int32_t count) const {
    struct Neighbours {
      int32_t left, right;
    };
    std::vector<Neighbours> links(count);
    // Each entry is a rank above a position, so the leftmost of equal merges comes first.
    std::vector<uint64_t> heap;
    heap.reserve(count);
    const auto merge_at = [&](int32_t at) -> const Merge* {
      if (at < 0 || tokens[at].id < 0 || links[at].right == count) return nullptr;
      return merges_.find(tokens[at].id, tokens[links[at].right].id);
    };
    const auto offer = [&](int32_t at) {
      const Merge* merge = merge_at(at);
      if (!merge) return;
      heap.push_back(static_cast<uint64_t>(merge->rank) << 32 | at);
      std::push_heap(heap.begin(), heap.end(), std::greater());
    };
    for (int32_t at = 0; at < count; ++at) {
      links[at] = {at - 1, at + 1};
      offer(at);
    }
    while (!heap.empty()) {
      std::pop_heap(heap.begin(), heap.end(), std::greater());
      const uint32_t rank = heap.back() >> 32;
      const auto at = static_cast<int32_t>(heap.back());
      heap.pop_back();
      const Merge* merge = merge_at(at);
      // An entry is stale if either of its tokens has since been merged with another.
      if (!merge || merge->rank != rank) continue;
      const int32_t right = links[at].right;
      tokens[at] = {merge->result, tokens[at].begin, tokens[right].end};
      tokens[right].id = -1;
      links[at].right = links[right].right;
      if (links[at].right < count) links[links[at].right].left = at;
      offer(links[at].left);
      offer(at);
    }
    return std::remove_if(tokens, tokens + count, [](Token x) { return x.id < 0; }) - tokens;
  }

  const Vocabulary* vocabulary_;
  MergeTable merges_;
  std::string prefix_;
  std::string suffix_;
  std::optional<std::string> unknown_;
  bool fuses_unknown_;
  bool falls_back_;
  bool ignores_merges_;
};

}  // namespace

WordModel read_bpe(const Setting& model, const Vocabulary& vocabulary, const StringList& merges) {
  return Bpe(model, vocabulary, merges);
}

}  // namespace taut::text
