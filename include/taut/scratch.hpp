#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "taut/tensor.hpp"

namespace taut {

/// Bytes of any number that take at most 64 KiB of memory. The rest lie in a nameless file on a
/// disk, or stay in memory if no disk can be written. Threads may share it while none changes it.
class Scratch {
 public:
  Scratch();
  Scratch(Scratch&& other) noexcept;
  Scratch& operator=(Scratch&& other) noexcept;
  ~Scratch();

  int64_t size() const;
  /// Writing past the end fills the gap with zeros.
  void write(int64_t offset, std::string_view bytes);
  void append(std::string_view bytes) { write(size(), bytes); }
  void append(const Tensor& tensor);
  /// Throws InputError unless the bytes have been written.
  void read(int64_t offset, std::span<char> out) const;

  /// These treat the bytes as a table of integers, in which `first` is an index.
  void write_integers(int64_t first, std::span<const int64_t> values);
  void append_integer(int64_t value) { write_integers(size() / 8, {&value, 1}); }
  std::vector<int64_t> integers(int64_t first, int64_t count) const;

  /// Returns all the bytes as a tensor. A large one is a view of the file, which save_tensors
  /// writes without holding it in memory.
  Tensor to_tensor(DType dtype, Shape shape) &&;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace taut
