#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <stdexcept>
#include <utility>

namespace taut {
// NOLINTBEGIN(performance-unnecessary-value-param): an argument may be one of the elements.
/// A vector that holds its first N elements within itself. A large graph has millions of short
/// lists; with each in a heap block of its own, a sweep spends most of its time on cache misses.
/// Unlike std::vector's, its elements may move when it does.
template <class T, size_t N>
class SmallVector {
 public:
  using value_type = T;
  using iterator = T*;
  using const_iterator = const T*;

  // This is not defaulted, since `{}` would then clear the storage.
  SmallVector() {}  // NOLINT(modernize-use-equals-default)
  explicit SmallVector(size_t count) : SmallVector() { resize(count); }
  SmallVector(size_t count, const T& value) : SmallVector() { resize(count, value); }
  template <std::input_iterator It>
  SmallVector(It first, It last) : SmallVector() {
    append(first, last);
  }
  SmallVector(std::initializer_list<T> items) : SmallVector(items.begin(), items.end()) {}
  SmallVector(const SmallVector& other) : SmallVector(other.begin(), other.end()) {}
  SmallVector(SmallVector&& other) noexcept { take(other); }
  ~SmallVector() { release(); }

  SmallVector& operator=(SmallVector other) noexcept {
    release();
    take(other);
    return *this;
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* data() { return data_; }
  const T* data() const { return data_; }
  T* begin() { return data_; }
  const T* begin() const { return data_; }
  T* end() { return data_ + size_; }
  const T* end() const { return data_ + size_; }
  auto rbegin() const { return std::make_reverse_iterator(end()); }
  auto rend() const { return std::make_reverse_iterator(begin()); }
  T& operator[](size_t index) { return data_[index]; }
  const T& operator[](size_t index) const { return data_[index]; }
  const T& at(size_t index) const {
    if (index >= size_) throw std::out_of_range("SmallVector::at");
    return data_[index];
  }
  T& front() { return data_[0]; }
  const T& front() const { return data_[0]; }
  T& back() { return data_[size_ - 1]; }
  const T& back() const { return data_[size_ - 1]; }

  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

  void reserve(size_t count) {
    if (count > capacity_) grow(count);
  }
  void resize(size_t count, T value = T()) {
    if (count <= size_) return void(erase(data_ + count, end()));
    reserve(count);
    std::uninitialized_fill(end(), data_ + count, value);
    size_ = count;
  }
  void clear() { erase(begin(), end()); }

  // Growth doubles the room, as std::vector's does.
  void push_back(T value) {
    reserve(size() + 1);
    std::construct_at(end(), std::move(value));
    ++size_;
  }
  T& emplace_back(T value) {
    push_back(std::move(value));
    return back();
  }
  void pop_back() { std::destroy_at(data_ + --size_); }

  T* insert(const T* at, T value) { return insert(at, 1, std::move(value)); }
  T* insert(const T* at, size_t count, T value) {
    const ptrdiff_t index = at - data_;
    resize(size() + count, std::move(value));
    std::rotate(data_ + index, end() - count, end());
    return data_ + index;
  }
  template <std::input_iterator It>
  T* insert(const T* at, It first, It last) {
    const ptrdiff_t index = at - data_;
    const size_t old_size = size_;
    append(first, last);
    std::rotate(data_ + index, data_ + old_size, end());
    return data_ + index;
  }
  T* insert(const T* at, std::initializer_list<T> items) {
    return insert(at, items.begin(), items.end());
  }

  T* erase(const T* at) { return erase(at, at + 1); }
  T* erase(const T* first, const T* last) {
    T* const gap = data_ + (first - data_);
    if (first == last) return gap;
    std::destroy(std::move(gap + (last - first), end(), gap), end());
    size_ -= last - first;
    return gap;
  }

  template <class Test>
  friend void erase_if(SmallVector& items, Test test) {
    items.erase(std::remove_if(items.begin(), items.end(), test), items.end());
  }

 private:
  T* within() { return reinterpret_cast<T*>(storage_); }

  template <class It>
  void append(It first, It last) {
    if constexpr (std::random_access_iterator<It>) reserve(size() + (last - first));
    for (; first != last; ++first) push_back(*first);
  }

  // This is not inlined, or every function that builds a list would carry a copy.
  [[gnu::noinline]] void grow(size_t least) {
    const size_t capacity = std::max(least, 2 * size_t{capacity_}), count = size_;
    T* const larger = std::allocator<T>().allocate(capacity);
    std::uninitialized_move(begin(), end(), larger);
    release();
    data_ = larger, size_ = count, capacity_ = capacity;
  }

  /// Moves `other` into this vector, which must own nothing.
  [[gnu::noinline]] void take(SmallVector& other) {
    if (other.data_ == other.within()) {
      data_ = within(), size_ = other.size_, capacity_ = N;
      std::uninitialized_move(other.begin(), other.end(), data_);
      other.clear();
    } else {
      data_ = std::exchange(other.data_, other.within());
      size_ = std::exchange(other.size_, 0);
      capacity_ = std::exchange(other.capacity_, N);
    }
  }
  void release() {
    std::destroy(begin(), end());
    if (capacity_ > N) std::allocator<T>().deallocate(data_, capacity_);
  }

  T* data_ = within();
  uint32_t size_ = 0, capacity_ = N;
  alignas(T) std::byte storage_[N * sizeof(T)];
};
// NOLINTEND(performance-unnecessary-value-param)
}  // namespace taut
