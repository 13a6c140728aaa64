#include "ir/node_store.hpp"

#include <sanitizer/asan_interface.h>

#include <algorithm>

namespace taut {
namespace {

constexpr size_t most_unshared_nodes = 32;
// A much larger chunk would come from the system each time, page by page.
constexpr size_t fewest_in_chunk = 4, most_in_chunk = 512;

/// Equal regions may differ in their names, and to compare tensors would read them from the file.
bool is_plain(const Field& field) {
  return !std::holds_alternative<Region*>(field.value) &&
         !std::holds_alternative<Tensor*>(field.value);
}

}  // namespace

void DestroyNode::operator()(Node* node) const {
  std::destroy_at(node);
  ASAN_POISON_MEMORY_REGION(node, sizeof(Node));
}

OwnedNode NodeStore::keep(Node node) {
  if (++node_count_ == most_unshared_nodes) recent_ = std::make_unique<Recent>();
  if (chunks_.empty() || chunks_.back().size() == chunks_.back().capacity())
    chunks_.emplace_back().reserve(std::clamp(node_count_, fewest_in_chunk, most_in_chunk));
  return OwnedNode(new (&chunks_.back().emplace_back()) Node(std::move(node)));
}

Op NodeStore::shared(Op op) {
  if (!recent_ || op.as<Input>() || !std::ranges::all_of(op.fields(), is_plain)) return op;
  std::optional<Op>& known = recent_->ops[op.hash() % Recent::count];
  if (known != op) known = std::move(op);
  return *known;
}

SharedTypes NodeStore::shared(Types types) {
  if (!recent_) return SharedTypes(std::move(types));
  size_t hash = 0;
  for (const TensorType& type : types) {
    hash = hash * 31 + static_cast<size_t>(type.dtype) + 1;
    for (const int64_t size : type.shape) hash = hash * 31 + size;
  }
  SharedTypes& known = recent_->types[hash % Recent::count];
  if (!known || *known != types) known = SharedTypes(std::move(types));
  return known;
}

Origin NodeStore::origin(std::string_view description) {
  if (!origins_) origins_ = std::make_shared<std::pmr::monotonic_buffer_resource>();
  std::pmr::polymorphic_allocator<char> allocator(origins_.get());
  char* text = allocator.allocate(description.size());
  std::ranges::copy(description, text);
  return {origins_, allocator.new_object<std::string_view>(text, description.size())};
}

const std::shared_ptr<NodeStore>& NodeStore::for_regions() {
  if (!regions_) regions_ = std::make_shared<NodeStore>();
  return regions_;
}

}  // namespace taut
