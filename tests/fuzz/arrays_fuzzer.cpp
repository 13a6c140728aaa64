// Reads an npy, npz or safetensors file, whole and by rows. The two must agree.

#include "base/elements.hpp"
#include "base/errors.hpp"
#include "formats/array_files.hpp"
#include "fuzz/fuzzer.hpp"
#include "support/files.hpp"

namespace taut {
namespace {

void read(const StoredArray& array) {
  const Tensor whole = array.load();
  if (whole.shape().empty() || whole.size() == 0) return;
  const Tensor last = array.rows(Ints{whole.shape()[0] - 1});
  ensure(bytes_of(whole).ends_with(bytes_of(last)), "the last row differs");
}

}  // namespace

void fuzz(std::string_view bytes) {
  static const TempFolder folder;
  StoredArrays arrays;
  is_accepted([&] { arrays = open_arrays(folder.write("arrays", bytes)); });
  for (const auto& entry : arrays) is_accepted([&] { read(*entry.second); });
}

}  // namespace taut
