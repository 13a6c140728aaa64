#include <gtest/gtest.h>
#include <unistd.h>

#include "base/elements.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "taut/data.hpp"

namespace taut {
namespace {

Tensors three_samples() {
  return {{"x", Tensor({3, 2}, std::vector<float>{0, 1, 10, 11, 20, 21})},
          {"y", Tensor({3}, Ints{5, 6, 7})}};
}

int64_t resident_bytes() {
  int64_t mapped_pages = 0, resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * getpagesize();
}

TEST(Dataset, GivesTheSameRowsFromMemoryAndFromFiles) {
  const TempFolder folder;
  save_tensors(folder / "d.npz", three_samples());
  save_tensors(folder / "d.safetensors", three_samples());
  save_tensors(folder / "x.npy", {{"", three_samples().at("x")}});
  save_tensors(folder / "y.npy", {{"", three_samples().at("y")}});

  for (const Dataset& data :
       {Dataset(three_samples()), Dataset::open(folder / "d.npz"),
        Dataset::open(folder / "d.safetensors"),
        Dataset::open(folder / "x.npy").merged(Dataset::open(folder / "y.npy"))}) {
    EXPECT_EQ(data.size(), 3);
    EXPECT_EQ(data.shapes(), (Shapes{{"x", {3, 2}}, {"y", {3}}}));
    const Tensors batch = data.rows(Ints{2, 0, 1, 1});
    EXPECT_EQ(to_ints(batch.at("x")), (Ints{20, 21, 0, 1, 10, 11, 10, 11}));
    EXPECT_EQ(to_ints(batch.at("y")), (Ints{7, 5, 6, 6}));
    EXPECT_EQ(data.rows({}).at("x").shape(), (Shape{0, 2}));
    EXPECT_TRUE(identical(data.load().at("x"), three_samples().at("x")));
  }
}

TEST(Dataset, SelectsAndRenamesWithoutChangingTheOriginal) {
  const Dataset data = three_samples();
  EXPECT_EQ(data.selected({"y"}).renamed("y", "labels").shapes(), (Shapes{{"labels", {3}}}));
  EXPECT_EQ(data.renamed("x", "x").shapes(), data.shapes());
  EXPECT_ERROR(InputError, data.selected({"z"}), "no array named \"z\"", "\"x\", \"y\"");
  EXPECT_ERROR(InputError, data.renamed("z", "x"), "no array named \"z\"");
  EXPECT_ERROR(InputError, data.renamed("x", "y"), "two arrays named \"y\"");
  EXPECT_ERROR(InputError, data.merged(data), "two arrays named \"x\"");
}

TEST(Dataset, RefusesArraysThatAreNotSamplesAndSamplesThatAreNotThere) {
  const Dataset data = three_samples();
  const auto with = [&](const Shape& shape) {
    return data.merged(Tensors{{"z", Tensor(DType::f32, shape)}});
  };
  EXPECT_ERROR(InputError, with({4}).size(), "\"x\" has 3 and \"z\" has 4");
  EXPECT_ERROR(InputError, with({}).size(), "\"z\" is a single value");
  EXPECT_EQ(with({}).load().size(), 3);
  EXPECT_ERROR(InputError, data.rows(Ints{3}), "no sample 3 among 3");
  EXPECT_ERROR(InputError, data.rows(Ints{-1}), "no sample -1");
}

TEST(Dataset, KeepsReadingAFileThatWasReplaced) {
  const TempFolder folder;
  for (const std::string name : {"d.npz", "d.safetensors"}) {
    save_tensors(folder / name, three_samples());
    const Dataset data = Dataset::open(folder / name);
    save_tensors(folder / name, {{"other", Tensor(DType::u8, {1})}});
    EXPECT_EQ(to_ints(data.rows(Ints{1}).at("y")), Ints{6});
  }
}

TEST(Dataset, ResidentMemoryDoesNotGrowWithTheFile) {
  constexpr int64_t samples = 512, sample_bytes = 64 << 10;
  const TempFolder folder;
  for (const std::string name : {"x.npy", "d.npz"}) {
    save_tensors(folder / name, {{"x", Tensor(DType::u8, {samples, sample_bytes})}});
    const int64_t before = resident_bytes();
    const Dataset data = Dataset::open(folder / name);
    for (int64_t i = 0; i < samples; ++i) data.rows(Ints{i * 7 % samples});
    EXPECT_LT(resident_bytes() - before, samples * sample_bytes / 4) << name;
  }
}

}  // namespace
}  // namespace taut
