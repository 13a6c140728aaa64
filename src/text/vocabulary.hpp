#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace taut::text {

/// Many short strings in one block of memory.
class StringList {
 public:
  void add(std::string_view text);
  size_t size() const { return bounds_.size() - 1; }
  std::string_view operator[](size_t index) const {
    return {bytes_.data() + bounds_[index], bounds_[index + 1] - bounds_[index]};
  }

 private:
  std::string bytes_;
  std::vector<uint32_t> bounds_ = {0};
};

/// Tokens and their ids, in about 20 bytes for each beside its text.
class Vocabulary {
 public:
  /// A token that is added again gets the later id.
  void add(std::string_view token, int64_t id);

  std::optional<int32_t> find(std::string_view token) const;
  std::optional<std::string_view> token(int64_t id) const;
  /// Returns one more than the highest id.
  int32_t id_limit() const { return entry_by_id_.size(); }

  /// The entries are numbered in the order in which they were added.
  const StringList& tokens() const { return tokens_; }
  const std::vector<int32_t>& ids() const { return ids_; }

 private:
  size_t slot_of(std::string_view token) const;

  StringList tokens_;
  std::vector<int32_t> ids_;
  /// Both hold the numbers of entries, or -1. The slots are a hash table with linear probing.
  std::vector<int32_t> entry_by_id_;
  std::vector<int32_t> slots_ = std::vector<int32_t>(16, -1);
};

}  // namespace taut::text
