#pragma once

#include "functions.cuh"

/// The GPU compares and swaps only whole words.
template <int bytes>
struct WordOf {
  using Type = u32;
};
template <>
struct WordOf<8> {
  using Type = u64;
};

/// Replaces an element by change(its value), whatever other threads do to it or its neighbours.
template <class T, class Change>
void update_atomically(T* element, Change change) {
  using Word = typename WordOf<sizeof(T)>::Type;
  const int byte = u64(element) % sizeof(Word);
  Word* const word = reinterpret_cast<Word*>(reinterpret_cast<char*>(element) - byte);
  const Word mask = ~Word(0) >> 8 * (sizeof(Word) - sizeof(T)) << 8 * byte;
  for (Word seen = *word;;) {
    const T next = convert<T>(change(wide(same_bits<T>(seen >> 8 * byte))));
    const Word found = atomicCAS(word, seen, (seen & ~mask) | same_bits<Word>(next) << 8 * byte);
    if (found == seen) return;
    seen = found;
  }
}

template <class T>
void add_atomically(T* element, T term) {
  if constexpr (is_real<T>) {
    atomicAdd(element, term);
  } else {
    update_atomically(element, [&](Wide<T> x) { return op_add(x, wide(term)); });
  }
}
