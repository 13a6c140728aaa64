#include "text/vocabulary.hpp"

#include "base/errors.hpp"
#include "text/limits.hpp"

namespace taut::text {

void StringList::add(std::string_view text) {
  require<UnsupportedError>(text.size() <= max_token_bytes, "a token is longer than {} bytes",
                            max_token_bytes);
  require<UnsupportedError>(bytes_.size() + text.size() <= max_text_bytes,
                            "the tokens together are longer than {} MiB", max_text_bytes >> 20);
  bytes_ += text;
  bounds_.push_back(bytes_.size());
}

size_t Vocabulary::slot_of(std::string_view token) const {
  const size_t mask = slots_.size() - 1;
  size_t slot = std::hash<std::string_view>()(token) & mask;
  while (slots_[slot] >= 0 && tokens_[slots_[slot]] != token) slot = (slot + 1) & mask;
  return slot;
}

void Vocabulary::add(std::string_view token, int64_t id) {
  require<UnsupportedError>(id < max_tokens && std::ssize(ids_) < max_tokens,
                            "the token \"{}\" has the id {}, but there may be only {} tokens",
                            token, id, max_tokens);
  if (2 * ids_.size() >= slots_.size()) {
    slots_.assign(2 * slots_.size(), -1);
    for (size_t entry = 0; entry < ids_.size(); ++entry) slots_[slot_of(tokens_[entry])] = entry;
  }
  tokens_.add(token);
  if (id >= id_limit()) entry_by_id_.resize(id + 1, -1);
  entry_by_id_[id] = slots_[slot_of(token)] = ids_.size();
  ids_.push_back(id);
}

std::optional<int32_t> Vocabulary::find(std::string_view token) const {
  const int32_t entry = slots_[slot_of(token)];
  return entry < 0 ? std::nullopt : std::optional(ids_[entry]);
}

std::optional<std::string_view> Vocabulary::token(int64_t id) const {
  if (id < 0 || id >= id_limit() || entry_by_id_[id] < 0) return std::nullopt;
  return tokens_[entry_by_id_[id]];
}

}  // namespace taut::text
