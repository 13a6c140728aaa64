#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>
#include <stdexcept>
#include <utility>
#include <variant>
#include <vector>

namespace taut {

/// A hash table with an entry for each node or name of a large graph. The entries lie in one array,
/// in the order of their insertion, and a search reads only a compact index until it finds its own.
/// Nothing is ever erased. An insertion may move the entries.
template <class Key, class T, class Hash = std::hash<Key>, class Equal = std::equal_to<>>
class DenseMap {
 public:
  using Entry = std::pair<Key, T>;

  DenseMap() = default;
  explicit DenseMap(size_t expected) { reserve(expected); }

  size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

  void reserve(size_t count) {
    entries_.reserve(count);
    make_room(count);
  }

  /// Returns null if the key is absent.
  const T* find(const Key& key) const {
    const uint32_t number = empty() ? 0 : slots_[slot_of(key, hash_of(key))].number;
    return number == 0 ? nullptr : &entries_[number - 1].second;
  }
  bool contains(const Key& key) const { return find(key) != nullptr; }
  const T& at(const Key& key) const {
    if (const T* value = find(key)) return *value;
    throw std::out_of_range("DenseMap::at");
  }

  /// Inserts `value` unless the key has one. Returns the stored value, and whether it is new.
  std::pair<T&, bool> insert(const Key& key, T value = T()) {
    make_room(size() + 1);
    const uint32_t hash = hash_of(key);
    Slot& slot = slots_[slot_of(key, hash)];
    const bool is_new = slot.number == 0;
    if (is_new) {
      entries_.emplace_back(key, std::move(value));
      slot = {hash, static_cast<uint32_t>(size())};
    }
    return {entries_[slot.number - 1].second, is_new};
  }
  T& operator[](const Key& key) { return insert(key).first; }

 private:
  struct Slot {
    uint32_t hash = 0;
    /// The entry's index plus 1, or 0 if the slot is free.
    uint32_t number = 0;
  };

  // The hash of a pointer is the pointer, whose low bits are all alike.
  static uint32_t hash_of(const Key& key) {
    return static_cast<uint32_t>(uint64_t{Hash()(key)} * 0x9e3779b97f4a7c15 >> 32);
  }

  /// Returns the key's slot, or else the free slot where it belongs.
  size_t slot_of(const Key& key, uint32_t hash) const {
    return probe(hash, [&](Slot slot) {
      return slot.hash == hash && Equal()(entries_[slot.number - 1].first, key);
    });
  }

  template <class Test>
  size_t probe(uint32_t hash, const Test& is_wanted) const {
    size_t at = uint64_t{hash} * slots_.size() >> 32;
    while (slots_[at].number != 0 && !is_wanted(slots_[at])) at = (at + 1) & (slots_.size() - 1);
    return at;
  }

  void make_room(size_t count) {
    const size_t needed = count + count / 2 + 1;
    if (needed <= slots_.size()) return;
    const size_t room = std::bit_ceil(std::max<size_t>(needed, 16));
    for (const Slot slot : std::exchange(slots_, std::vector<Slot>(room))) {
      if (slot.number != 0) slots_[probe(slot.hash, [](Slot) { return false; })] = slot;
    }
  }

  std::vector<Entry> entries_;
  std::vector<Slot> slots_;
};

template <class Key>
using DenseSet = DenseMap<Key, std::monostate>;

}  // namespace taut
