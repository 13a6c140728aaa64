#include "formats/array_files.hpp"

#include <gtest/gtest.h>
#include <zip.h>

#include "base/elements.hpp"
#include "formats/fortran_order.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "taut/data.hpp"

namespace taut {
namespace {

using namespace std::string_literals;

Tensor counting(DType dtype, const Shape& shape) {
  return cast(Tensor(shape, indices_up_to(element_count(shape))), dtype);
}

std::string little_endian(size_t value, size_t width) {
  return {reinterpret_cast<const char*>(&value), width};
}

std::string npy(const std::string& header, std::string_view data, char version = 1) {
  return "\x93NUMPY"s + version + '\0' + little_endian(header.size(), version == 1 ? 2 : 4) +
         header + std::string(data);
}

std::string header(const std::string& type, const std::string& shape, bool fortran = false) {
  return "{'descr': " + type + ", 'fortran_order': " + (fortran ? "True" : "False") +
         ", 'shape': " + shape + ", }\n";
}

class ArrayFiles : public testing::Test {
 protected:
  Tensors load(const std::string& bytes) const {
    return load_tensors(folder.write("x.bin", bytes));
  }

  std::string zip(const std::map<std::string, std::string>& members, int method) const {
    const std::string path = folder / "d.npz";
    zip_t* archive = zip_open(path.c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr);
    for (const auto& [name, bytes] : members) {
      zip_source_t* source = zip_source_buffer(archive, bytes.data(), bytes.size(), 0);
      zip_set_file_compression(archive, zip_file_add(archive, name.c_str(), source, 0), method, 0);
    }
    EXPECT_EQ(zip_close(archive), 0);
    return path;
  }

  TempFolder folder;
};

TEST_F(ArrayFiles, EveryTypeAndShapeRoundTrips) {
  for (const std::string name : {"d.npz", "d.safetensors"}) {
    Tensors tensors = {{"größe/0", counting(DType::f32, {})},
                       {"none", counting(DType::i8, {0, 3})}};
    for (int i = 0; i <= static_cast<int>(DType::f64); ++i) {
      const auto dtype = static_cast<DType>(i);
      if (dtype == DType::bf16 && name == "d.npz") continue;
      tensors.emplace(name_of(dtype), counting(dtype, {3, 1, 5}));
    }
    save_tensors(folder / name, tensors);
    const Tensors read = load_tensors(folder / name);
    EXPECT_EQ(read.size(), tensors.size());
    for (const auto& [key, tensor] : tensors) EXPECT_TRUE(identical(read.at(key), tensor)) << key;

    save_tensors(folder / name, {});
    EXPECT_TRUE(load_tensors(folder / name).empty());
  }
  EXPECT_EQ(folder.names().size(), 2);
}

TEST_F(ArrayFiles, AnNpyFileNamesItsArrayAndAlignsIt) {
  save_tensors(folder / "x.train.npy", {{"other", counting(DType::u8, {5})}});
  EXPECT_TRUE(
      identical(load_tensors(folder / "x.train.npy").at("x.train"), counting(DType::u8, {5})));
  EXPECT_EQ(read_file(folder / "x.train.npy").size() % 64, 5);
}

TEST_F(ArrayFiles, WhatAFormatCannotHoldIsRefusedAndLosesNothing) {
  const Tensor half = counting(DType::bf16, {2});
  const std::string path = folder.write("d.npz", "old");
  EXPECT_ERROR(UnsupportedError, save_tensors(path, {{"w", half}}), "\"w\" is bf16", "safetensors");
  EXPECT_ERROR(InputError, save_tensors(folder / "d.npy", {{"a", {}}, {"b", {}}}), "there are 2");
  EXPECT_ERROR(InputError, save_tensors(folder / "d.csv", {}), "d.csv", ".npz");
  EXPECT_ERROR(InputError, save_tensors(folder / "d.safetensors", {{"\xff", half}}), "UTF-8");
  EXPECT_EQ(read_file(path), "old");
  EXPECT_EQ(folder.names().size(), 1);
}

TEST_F(ArrayFiles, NpyHeadersOfEveryVersionAndStyleAreRead) {
  for (const char version : {1, 2, 3}) {
    const std::string text = R"({"shape":(1L,2L),"fortran_order":False,"descr":">i2"})";
    EXPECT_EQ(to_ints(load(npy(text, "\1\2\xff\xfe", version)).at("x")), (Ints{258, -2}));
  }
  EXPECT_ERROR(UnsupportedError, load(npy(header("'<f4'", "(0,)"), "", 4)), "version 4");
}

TEST_F(ArrayFiles, FortranOrderBecomesRowMajor) {
  const std::string data = "\0\6\3\x9\1\7\4\xa\2\x8\5\xb"s;
  const Tensor expected = counting(DType::u8, {2, 2, 3});
  EXPECT_TRUE(identical(load(npy(header("'|u1'", "(2, 2, 3)", true), data)).at("x"), expected));
}

TEST(FortranOrder, TheSizeOfABlockDoesNotMatter) {
  for (const auto& [rows, columns] : {std::pair<int64_t, int64_t>{7, 300}, {1000, 3}}) {
    Ints stored(rows * columns);
    for (int64_t i = 0; i < rows * columns; ++i) stored[i % columns * rows + i / columns] = i;
    const auto file = std::make_shared<File>(File::temporary());
    file->append(bytes_of(Tensor({rows * columns}, stored)));
    for (const int64_t block_bytes : {1, 5000, 1 << 20}) {
      std::string result(file->size(), '\0');
      to_row_major(reader_of(file), {DType::i64, {rows, columns}}, block_bytes)(0, result);
      EXPECT_TRUE(result == bytes_of(counting(DType::i64, {rows, columns}))) << block_bytes;
    }
  }
}

TEST_F(ArrayFiles, NpzRowsAreReadInAnyOrderBesideArraysThatCannotBe) {
  const std::string x =
      npy(header("'<i4'", "(50000, 2)"), bytes_of(counting(DType::i32, {100000})));
  for (const int method : {ZIP_CM_STORE, ZIP_CM_DEFLATE}) {
    const StoredArrays arrays =
        open_arrays(zip({{"x.npy", x},
                         {"names.npy", npy(header("'<U1'", "(1,)"), "a\0\0\0"s)},
                         {"things.npy", npy(header("'|O'", "(1,)"), "pickle")},
                         {"table.npy", npy(header("[('a]', '<i1', (1,))]", "(1,)"), "a")},
                         {"README", "not an array"}},
                        method));
    EXPECT_EQ(arrays.size(), 4);
    EXPECT_EQ(to_ints(arrays.at("x")->rows(Ints{49999, 0, 1, 49999})),
              (Ints{99998, 99999, 0, 1, 2, 3, 99998, 99999}));
    EXPECT_TRUE(identical(arrays.at("x")->load(), counting(DType::i32, {50000, 2})));
    EXPECT_ERROR(UnsupportedError, arrays.at("names")->load(), "\"names\"", "d.npz", "strings");
    EXPECT_ERROR(UnsupportedError, arrays.at("things")->load(), "pickled Python objects");
    EXPECT_ERROR(UnsupportedError, arrays.at("table")->load(), "structured");
  }
}

TEST_F(ArrayFiles, AChangedByteInAnNpzMemberIsFound) {
  save_tensors(folder / "d.npz", {{"w", counting(DType::f32, {100000})}});
  std::string bytes = read_file(folder / "d.npz");
  ++bytes[bytes.size() / 2];
  EXPECT_ERROR(InputError, load(bytes), "\"w\"", "damaged");
}

TEST_F(ArrayFiles, ACutAtAnyLengthIsRefused) {
  for (const std::string name : {"d.npy", "d.npz", "d.safetensors"}) {
    save_tensors(folder / name, {{"w", counting(DType::f32, {3})}});
    const std::string whole = read_file(folder / name);
    for (size_t size = 2; size < whole.size(); ++size) {
      EXPECT_ERROR(InputError, load(whole.substr(0, size)), "x.bin", "cut short") << name << size;
    }
  }
}

TEST_F(ArrayFiles, FalseNpyHeadersAllocateNothing) {
  EXPECT_ERROR(InputError, load(npy(header("'<f4'", "(10000000000000,)"), "abcd")), "there are 4");
  EXPECT_ERROR(InputError, load(npy(header("'<f4'", "(4294967296, 4294967296)"), "")), "too many");
  EXPECT_ERROR(InputError, load(npy(header("'<f4'", "(-1,)"), "")), "negative");
  for (const std::string text : {"{'descr': '<f4'}", "{'shape': (1,", "{'descr': [[", "{'a\\"}) {
    EXPECT_ERROR(InputError, load(npy(text, "abcd")), "header is damaged");
  }
}

TEST_F(ArrayFiles, SafetensorsEntriesAreChecked) {
  const auto read = [&](const std::string& entry) {
    const std::string json = R"({"__metadata__":{"format":"pt"},"w":)" + entry + "}";
    return load(little_endian(json.size(), 8) + json + "\1\2\3\4").at("w");
  };
  EXPECT_EQ(to_ints(read(R"({"dtype":"U8","shape":[2],"data_offsets":[1,3]})")), (Ints{2, 3}));
  EXPECT_ERROR(InputError, read(R"({"dtype":"U8","shape":[2],"data_offsets":[3,1]})"),
               "not a range");
  EXPECT_ERROR(InputError, read(R"({"dtype":"U8","shape":[2],"data_offsets":[0,3]})"), "too many");
  EXPECT_ERROR(InputError, read(R"({"dtype":"U8","shape":[-2]})"), "\"w\"", "\"shape\"");
  const std::string pair = R"({"dtype":"U8","shape":[2],"data_offsets":)";
  EXPECT_EQ(to_ints(read(pair + "[2,4]},\"v\":" + pair + "[0,2]}")), (Ints{3, 4}));
  EXPECT_ERROR(InputError, read(pair + "[1,3]},\"v\":" + pair + "[0,2]}"),
               "\"v\" and \"w\" overlap");
  EXPECT_ERROR(InputError, read("7"), "\"dtype\"");
  EXPECT_ERROR(InputError, read("{"), "header is damaged");
  EXPECT_ERROR(UnsupportedError, read(R"({"dtype":"F8_E4M3","shape":[2],"data_offsets":[0,2]})"),
               "\"w\"", "F8_E4M3");
}

TEST_F(ArrayFiles, CommonMistakesAreNamed) {
  EXPECT_ERROR(Error, load_tensors(folder / "absent.npz"), "absent.npz", "No such file");
  EXPECT_ERROR(InputError, load(""), "x.bin", "empty");
  EXPECT_ERROR(InputError, load("\xef\xbb\xbfx,label\r\n0.5,1\r\n"), "CSV", "numpy.savez");
  EXPECT_ERROR(InputError, load("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull");
  EXPECT_ERROR(InputError, load_tensors(zip({{"m/data.pkl", "."}}, ZIP_CM_STORE)), "PyTorch");
  EXPECT_ERROR(InputError, load_tensors(zip({{"a.png", "."}}, ZIP_CM_STORE)), "no npy file");
}

}  // namespace
}  // namespace taut
