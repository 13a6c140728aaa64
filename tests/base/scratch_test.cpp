#include "taut/scratch.hpp"

#include <gtest/gtest.h>

#include <random>

#include "base/elements.hpp"
#include "base/file.hpp"
#include "base/mapped_file.hpp"
#include "base/pieces.hpp"
#include "taut/error.hpp"

namespace taut {
namespace {

std::string noise(size_t size, std::mt19937& random) {
  std::string bytes(size, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random());
  return bytes;
}

TEST(Scratch, HoldsWhatAStringWould) {
  std::mt19937 random(1);
  for (const size_t longest : {100, 20'000, 200'000}) {
    Scratch scratch;
    std::string expected;
    for (int i = 0; i < 40; ++i) {
      const std::string bytes = noise(1 + random() % longest, random);
      const size_t offset = i % 2 ? expected.size() : random() % (expected.size() + longest);
      scratch.write(static_cast<int64_t>(offset), bytes);
      expected.resize(std::max(expected.size(), offset + bytes.size()));
      expected.replace(offset, bytes.size(), bytes);

      const size_t first = random() % expected.size();
      std::string read(random() % (expected.size() - first + 1), '\0');
      scratch.read(static_cast<int64_t>(first), read);
      ASSERT_TRUE(read == expected.substr(first, read.size()));
    }
    EXPECT_THROW(scratch.integers(scratch.size() / 8, 1), InputError);
    EXPECT_TRUE(bytes_of(std::move(scratch).to_tensor(DType::u8, {std::ssize(expected)})) ==
                expected);
  }
}

TEST(Pieces, MappedBytesAreCopiedAndComparedAcrossWindows) {
  std::mt19937 random(2);
  const std::string bytes = noise(5 << 20, random);
  File file = File::temporary();
  file.append(bytes);
  const MappedFile mapped(file);
  const std::string_view unaligned = mapped.bytes().substr(13);

  std::string copy(unaligned.size(), '\0');
  copy_in_pieces(unaligned, copy.data());
  EXPECT_TRUE(copy == bytes.substr(13));
  EXPECT_TRUE(are_same_bytes(unaligned, copy));
  ++copy.back();
  EXPECT_FALSE(are_same_bytes(unaligned, copy));
}

}  // namespace
}  // namespace taut
