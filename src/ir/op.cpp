#include "ir/op.hpp"

#include <algorithm>
#include <bit>
#include <set>

#include "ir/graph.hpp"

namespace taut {
namespace {

/// Remembers the pairs of regions that it found equal, since many ops may share one.
class Comparison {
 public:
  bool same(const Op& a, const Op& b) {
    if (a.name() != b.name()) return false;
    return std::ranges::equal(a.fields(), b.fields(), [&](const Field& mine, const Field& theirs) {
      const auto equal = [&]<class T>(T* value) {
        return same(*value, *std::get<T*>(theirs.value));
      };
      return std::visit(equal, mine.value);
    });
  }

 private:
  template <class T>
  static bool same(const T& a, const T& b) {
    return a == b;
  }
  // Doubles are compared by their bits, so that 0 differs from -0 and a NaN equals itself.
  static bool same(double a, double b) {
    return std::bit_cast<uint64_t>(a) == std::bit_cast<uint64_t>(b);
  }
  static bool same(const Tensor& a, const Tensor& b) { return identical(a, b); }

  static bool same(const Values& a, const Values& b) {
    return std::ranges::equal(a, b, [](Value x, Value y) {
      return x.node().position == y.node().position && x.index() == y.index();
    });
  }

  bool same(const Region& a, const Region& b) {
    if (a == b || equal_regions_.contains({a.get(), b.get()})) return true;
    const auto same_node = [&](const auto& x, const auto& y) {
      return *x->types == *y->types && same(x->operands, y->operands) && same(x->op, y->op);
    };
    const bool equal = a && b && same(a->inputs(), b->inputs()) &&
                       same(a->output_values(), b->output_values()) &&
                       std::ranges::equal(a->nodes(), b->nodes(), same_node);
    if (equal) equal_regions_.emplace(a.get(), b.get());
    return equal;
  }

  std::set<std::pair<const Graph*, const Graph*>> equal_regions_;
};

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

// Hashes only the kinds of the ops and their wiring, so the cost does not grow with nesting.
size_t hash_of(const Region& region) {
  size_t hash = 0;
  if (!region) return hash;
  for (const auto& node : region->nodes()) {
    hash = hash * 31 + hash_of(node->op.name());
    for (const Value operand : node->operands) hash = hash * 31 + operand.node().position;
  }
  return hash;
}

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

Op Op::with_regions(const std::function<Region(const Region&)>& replace) const {
  return edited([&](const Fields& fields) {
    for (const Field& field : fields) {
      if (const auto* region = std::get_if<Region*>(&field.value)) **region = replace(**region);
    }
  });
}

Gradients Op::gradient(const Backward& backward) const {
  Gradients result;
  require<UnsupportedError>(self_->gradient(backward, result), "{} has no gradient", name());
  return result;
}

bool Op::operator==(const Op& other) const {
  return self_ == other.self_ || Comparison().same(*this, other);
}

size_t Op::hash() const {
  size_t hash = hash_of(name());
  for (const Field& field : fields()) {
    hash = hash * 31 + std::visit([](const auto* value) { return hash_of(*value); }, field.value);
  }
  return hash;
}

}  // namespace taut
