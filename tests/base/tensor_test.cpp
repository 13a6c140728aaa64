#include "taut/tensor.hpp"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>

#include "base/elements.hpp"
#include "base/errors.hpp"
#include "base/types.hpp"
#include "support/errors.hpp"

namespace taut {
namespace {

using Floats = std::vector<float>;

TEST(Tensor, StartsAsZeros) {
  const Tensor tensor(DType::i16, {2, 3});
  EXPECT_EQ(tensor.byte_size(), 12);
  EXPECT_EQ(to_ints(tensor), Ints(6, 0));
  EXPECT_EQ(Tensor(DType::f32, {}).size(), 1);
  EXPECT_EQ(Tensor(DType::f32, {4, 0}).size(), 0);
}

TEST(Tensor, IntegersAfterAnEmptyShapeAreValues) {
  const Tensor scalar({}, Ints{5});
  EXPECT_EQ(scalar.dtype(), DType::i64);
  EXPECT_EQ(scalar.item(), 5);
}

TEST(Tensor, WritingToACopyLeavesTheOriginal) {
  const Tensor original({2}, Floats{1, 2});
  Tensor copy = original.reshaped({1, 2});
  EXPECT_EQ(copy.data(), original.data());
  copy.mutable_values<float>()[0] = 7;
  EXPECT_EQ(to_ints(original), (Ints{1, 2}));
  EXPECT_EQ(to_ints(copy), (Ints{7, 2}));
}

TEST(Tensor, KeepsTheOwnerOfBorrowedElementsAndNeverWritesThem) {
  const auto owner = std::make_shared<Floats>(Floats{1, 2});
  Tensor tensor = Tensor::borrow(DType::f32, {2}, owner->data(), owner);
  EXPECT_EQ(owner.use_count(), 2);
  tensor.mutable_values<float>()[1] = 5;
  EXPECT_EQ(*owner, (Floats{1, 2}));
  EXPECT_EQ(owner.use_count(), 1);
}

TEST(Tensor, RefusesMisuse) {
  const Tensor tensor({2}, Floats{1, 2});
  EXPECT_ERROR(InputError, Tensor({3}, Floats{1, 2}), "f32[3] has 3 elements, not 2");
  EXPECT_ERROR(InputError, tensor.reshaped({3}), "2 elements, not 3");
  EXPECT_ERROR(InputError, tensor.item(), "2 elements, not 1");
  EXPECT_ERROR(InputError, tensor.values<int32_t>(), "are f32, not i32");
  const Tensor unaligned = Tensor::borrow(DType::f32, {1}, bytes_of(tensor).data() + 1);
  EXPECT_ERROR(InputError, unaligned.values<float>(), "not aligned");
}

TEST(Types, NamesRoundTrip) {
  for (int i = 0; i <= static_cast<int>(DType::f64); ++i) {
    const auto dtype = static_cast<DType>(i);
    EXPECT_EQ(dtype_named(name_of(dtype)), dtype);
    EXPECT_EQ(is_float(dtype) + is_integer(dtype) + (dtype == DType::boolean), 1);
  }
  EXPECT_FALSE(dtype_named("float"));
  EXPECT_EQ(to_string(TensorType{DType::bf16, {2, 3}}), "bf16[2,3]");
}

TEST(Types, CountsAreChecked) {
  constexpr int64_t huge = int64_t{1} << 40;
  EXPECT_ERROR(InputError, element_count({2, -1}), "[2,-1]", "negative");
  EXPECT_ERROR(InputError, element_count({huge, huge}), "too many");
  EXPECT_ERROR(InputError, element_count({0, huge, huge}), "too many");
}

TEST(Types, AnInversePermutationUndoesIt) {
  const Ints order = {2, 0, 1};
  EXPECT_EQ(permute({10, 20, 30}, order), (Ints{30, 10, 20}));
  EXPECT_EQ(permute(order, inverse_permutation(order)), indices_up_to(3));
}

double decode(DType dtype, uint16_t bits) { return Elements(dtype, &bits).real(0); }

uint16_t encode(DType dtype, double value) {
  uint16_t bits = 0;
  MutableElements(dtype, &bits).set_real(0, value);
  return bits;
}

TEST(Elements, Bf16IsTheTopHalfOfF32) {
  for (uint32_t bits = 0; bits < 0x10000; ++bits) {
    const double expected = std::bit_cast<float>(bits << 16), actual = decode(DType::bf16, bits);
    ASSERT_TRUE(std::isnan(expected) ? std::isnan(actual) : actual == expected) << bits;
  }
}

TEST(Elements, F16RisesInStepsThatDoubleEvery1024Values) {
  double expected = 0, step = 0x1p-24;
  for (uint16_t bits = 0; bits < 0x7c00; ++bits) {
    ASSERT_EQ(decode(DType::f16, bits), expected) << bits;
    ASSERT_EQ(decode(DType::f16, bits | 0x8000), -expected) << bits;
    if (bits >= 2048 && bits % 1024 == 0) step *= 2;
    expected += step;
  }
  EXPECT_EQ(decode(DType::f16, 0x7bff), 65504);
  EXPECT_TRUE(std::isinf(decode(DType::f16, 0x7c00)));
  EXPECT_TRUE(std::isnan(decode(DType::f16, 0x7c01)));
}

TEST(Elements, HalvesRoundToNearestEvenAtEveryBoundary) {
  for (const auto& [dtype, infinity] : {std::pair{DType::f16, 0x7c00}, {DType::bf16, 0x7f80}}) {
    for (int low = 0; low < infinity; ++low) {
      const double value = decode(dtype, low);
      // Above the largest value, the next one would be one more step away.
      const double next =
          low + 1 < infinity ? decode(dtype, low + 1) : 2 * value - decode(dtype, low - 1);
      const double middle = (value + next) / 2;
      ASSERT_EQ(encode(dtype, value), low);
      ASSERT_EQ(encode(dtype, std::nextafter(middle, value)), low);
      ASSERT_EQ(encode(dtype, middle), low + low % 2);
      ASSERT_EQ(encode(dtype, -middle), (low + low % 2) | 0x8000);
      ASSERT_EQ(encode(dtype, std::nextafter(middle, next)), low + 1);
    }
    EXPECT_EQ(encode(dtype, 1e300), infinity);
    EXPECT_EQ(encode(dtype, 1e-300), 0);
    EXPECT_TRUE(std::isnan(decode(dtype, encode(dtype, NAN))));
  }
}

TEST(Elements, CastsTruncateSaturateAndKeepLargeIntegers) {
  constexpr int64_t most = std::numeric_limits<int64_t>::max();
  const Tensor reals({4}, Floats{-1.9F, 2.9F, INFINITY, NAN});
  EXPECT_EQ(to_ints(cast(reals, DType::i64)), (Ints{-1, 2, most, 0}));
  EXPECT_EQ(to_ints(cast(Tensor({2}, Ints{257, -1}), DType::u8)), (Ints{1, 255}));
  EXPECT_EQ(to_ints(cast(Tensor({2}, Ints{256, 0}), DType::boolean)), (Ints{1, 0}));
  EXPECT_EQ(to_ints(cast(Tensor({1}, Ints{most - 1}), DType::u64)), Ints{most - 1});
}

TEST(Elements, ConvertingRoundsButLosesNothingElse) {
  EXPECT_EQ(convert(scalar_tensor(DType::f64, 0.1), DType::f32, "x").item(), 0.1F);
  EXPECT_EQ(convert(scalar_tensor(DType::f32, 3), DType::i64, "x").item(), 3);
  EXPECT_ERROR(InputError, convert(scalar_tensor(DType::f32, 1.5), DType::i64, "labels"),
               "\"labels\" must be i64", "1.5");
  EXPECT_ERROR(InputError, convert(scalar_tensor(DType::i32, 300), DType::u8, "x"), "300");
  EXPECT_ERROR(InputError, convert(scalar_tensor(DType::f64, 1e300), DType::f32, "x"), "1e+300");
}

TEST(Errors, ContextIndentsTheCauseAndKeepsTheClass) {
  InputError error("first\nsecond");
  add_context(error, "heading", "footer");
  EXPECT_STREQ(error.what(), "heading\n  first\n  second\nfooter");
}

TEST(Errors, ABrokenInvariantSaysItIsOurBug) {
  EXPECT_ERROR(Error, ensure(false, "{} < {}", 2, 1), "2 < 1", "bug in Taut");
  EXPECT_ERROR(ModelError, require(false, "no {}", "axis"), "no axis");
}

TEST(Errors, LongListsAreCutShort) {
  EXPECT_EQ(quoted_list({}), "none");
  EXPECT_EQ(quoted_list({"a", "b"}), "\"a\", \"b\"");
  EXPECT_TRUE(quoted_list(std::vector<std::string>(11, "a")).ends_with("\"a\" and 3 more"));
}

}  // namespace
}  // namespace taut
