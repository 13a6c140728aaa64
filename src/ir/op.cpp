#include "ir/op.hpp"

#include <bit>

#include "ir/graph.hpp"

namespace taut {
namespace {

template <class T>
bool same(const T& a, const T& b) {
  return a == b;
}
// By bits, so that 0 differs from -0 and a NaN equals itself.
bool same(double a, double b) { return std::bit_cast<uint64_t>(a) == std::bit_cast<uint64_t>(b); }
bool same(const Tensor& a, const Tensor& b) { return identical(a, b); }

template <class T>
size_t hash_of(const T& value) {
  return std::hash<T>{}(value);
}
size_t hash_of(const Ints& values) {
  size_t hash = 0;
  for (const int64_t value : values) hash = hash * 31 + value;
  return hash;
}
size_t hash_of(const Tensor& tensor) { return hash_of(bytes_of(tensor).substr(0, 256)); }

}  // namespace

Op Op::edited(const std::function<void(const Fields&)>& edit) const {
  Op copy = *this;
  copy.self_ = self_->clone();
  edit(copy.fields());
  return copy;
}

std::vector<Region> Op::regions() const {
  std::vector<Region> regions;
  for (const Field& field : fields()) {
    if (const auto* region = std::get_if<Region*>(&field.value)) regions.push_back(**region);
  }
  return regions;
}

Gradients Op::gradient(const Backward& backward) const {
  Gradients result;
  require<UnsupportedError>(self_->gradient(backward, result), "{} has no gradient", name());
  return result;
}

bool Op::operator==(const Op& other) const {
  if (name() != other.name()) return false;
  const Fields mine = fields(), theirs = other.fields();
  for (size_t i = 0; i < mine.size(); ++i) {
    const auto equal = [&]<class T>(T* value) {
      return same(*value, *std::get<T*>(theirs[i].value));
    };
    if (!std::visit(equal, mine[i].value)) return false;
  }
  return true;
}

size_t Op::hash() const {
  size_t hash = hash_of(name());
  for (const Field& field : fields()) {
    hash = hash * 31 + std::visit([](const auto* value) { return hash_of(*value); }, field.value);
  }
  return hash;
}

}  // namespace taut
