#include "data/shuffle.hpp"

#include <utility>

#include "ops/random.hpp"

namespace taut {

Queues::Queues(int64_t count)
    : queues_(count), chunk_size_(2 * ceil_div(1 << 16, count) + 1), places_(count) {
  for (int64_t queue = 0; queue < count; ++queue) queues_[queue].next_place = queue;
}

void Queues::push(int64_t queue, int64_t first, int64_t second) {
  auto& [unwritten, next_place] = queues_[queue];
  unwritten.reserve(chunk_size_);
  unwritten.push_back(first), unwritten.push_back(second);
  if (std::ssize(unwritten) + 1 < chunk_size_) return;
  unwritten.push_back(places_);
  chunks_.write_integers(std::exchange(next_place, places_++) * chunk_size_, unwritten);
  unwritten.clear();
}

void Queues::drain(int64_t queue, const std::function<void(int64_t, int64_t)>& visit) {
  const auto visit_all = [&](const Ints& chunk) {
    for (size_t i = 0; i + 1 < chunk.size(); i += 2) visit(chunk[i], chunk[i + 1]);
  };
  for (int64_t place = queue; place != queues_[queue].next_place;) {
    const Ints chunk = chunks_.integers(place * chunk_size_, chunk_size_);
    visit_all(chunk);
    place = chunk.back();
  }
  visit_all(std::exchange(queues_[queue].unwritten, {}));
}

// This is Fisher-Yates: step i puts value i at a random place up to i, and moves what was there to
// place i. Values only move up, so the places are finished one block at a time. A block needs the
// values that earlier blocks have moved into it, and then the steps that choose a place in it.
Scratch shuffled(int64_t count, uint64_t key,
                 const std::function<void(const std::function<void(int64_t)>&)>& values) {
  constexpr int64_t block_size = 1 << 15;
  const int64_t blocks = count / block_size + 1;
  // With 64 random bits, the bias of the remainder is far too small to matter.
  const auto place_for = [&](uint64_t i) {
    return static_cast<int64_t>(mix_key(key, i) % (i + 1));
  };
  const auto steps_of = [](int64_t place) { return place / block_size * 2; };
  const auto moves_to = [](int64_t place) { return place / block_size * 2 + 1; };
  Queues queues(2 * blocks);
  int64_t step = 0;
  values([&](int64_t value) { queues.push(steps_of(place_for(step)), step, value), ++step; });

  Scratch result;
  for (int64_t first = 0; first < count; first += block_size) {
    Ints block(std::min(block_size, count - first));
    queues.drain(moves_to(first), [&](int64_t i, int64_t value) { block[i - first] = value; });
    queues.drain(steps_of(first), [&](int64_t i, int64_t value) {
      int64_t& chosen = block[place_for(i) - first];
      i - first < block_size ? void(block[i - first] = chosen)
                             : queues.push(moves_to(i), i, chosen);
      chosen = value;
    });
    result.write_integers(first, block);
  }
  return result;
}

Scratch shuffled_order(int64_t count, uint64_t key) {
  return shuffled(count, key, [&](const auto& add) {
    for (int64_t i = 0; i < count; ++i) add(i);
  });
}

}  // namespace taut
