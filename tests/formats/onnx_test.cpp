#include "formats/onnx.hpp"

#include <gtest/gtest.h>

#include <numeric>

#include "base/elements.hpp"
#include "formats/limits.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"
#include "taut/builder.hpp"

namespace taut {
namespace {

using namespace std::string_literals;
using Names = std::vector<std::string>;

// Messages are spelled out here with onnx.proto's numbers, apart from the code under test.

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 128; value >>= 7) bytes += static_cast<char>(value | 128);
  return bytes + static_cast<char>(value);
}

std::string field(int number, int64_t value) { return varint(number << 3) + varint(value); }

std::string field(int number, const std::string& bytes) {
  return varint(number << 3 | 2) + varint(bytes.size()) + bytes;
}

std::string model_with(const std::string& graph) {
  return field(1, 9) + field(7, graph) + field(8, field(2, 20));
}

/// A model whose only content is a vector "w" with these further fields.
std::string model_with_vector(int type_code, int64_t size, const std::string& data) {
  return model_with(field(5, field(1, size) + field(2, type_code) + field(8, "w") + data));
}

std::string external(const std::string& location, const std::string& offset = "0") {
  return field(14, 1) + field(13, field(1, "location") + field(2, location)) +
         field(13, field(1, "offset") + field(2, offset));
}

Tensor first_weight(const onnx::Model& model) { return model.graph.initializers.at(0).tensor(); }

Tensor counting(int64_t size) {
  std::vector<float> values(size);
  std::iota(values.begin(), values.end(), 0);
  return {{size}, values};
}

onnx::Model model_of(const Tensor& weight, bool has_external_data = false) {
  return {.ir_version = 9,
          .opsets = {{.version = 20}},
          .graph = {.initializers = {{"w", weight}}},
          .has_external_data = has_external_data};
}

TEST(OnnxTensors, RawDataIsAViewOfTheFile) {
  const TempFolder folder;
  const std::string raw(bytes_of(counting(3)));
  const auto model = onnx::read_model(folder.write("m", model_with_vector(1, 3, field(9, raw))));
  const std::string_view file = model.files.at(0)->bytes();
  EXPECT_TRUE(identical(first_weight(model), counting(3)));
  EXPECT_EQ(first_weight(model).data(), file.data() + file.find(raw));
}

TEST(OnnxTensors, TypedFieldsAreReadPackedOrNot) {
  const auto read = [](int type_code, const std::string& data) {
    return to_ints(first_weight(onnx::parse_model(model_with_vector(type_code, 2, data))));
  };
  const std::string one = "\0\0\x80\x3f"s, two = "\0\0\0\x40"s;
  EXPECT_EQ(read(1, field(4, one + two)), (Ints{1, 2}));
  EXPECT_EQ(read(1, "\x25" + one + "\x25" + two), (Ints{1, 2}));
  EXPECT_EQ(read(11, field(10, std::string(15, '\0') + "\x40")), (Ints{0, 2}));
  EXPECT_EQ(read(3, field(5, -3) + field(5, varint(4))), (Ints{-3, 4}));
  EXPECT_EQ(read(9, field(5, "\1\0"s)), (Ints{1, 0}));
  EXPECT_EQ(read(10, field(5, 0x3c00) + field(5, 0xc000)), (Ints{1, -2}));
  EXPECT_EQ(read(7, field(7, varint(-1) + varint(1L << 40))), (Ints{-1, 1L << 40}));
  EXPECT_EQ(read(12, field(11, 0xffffffff) + field(11, 0)), (Ints{0xffffffff, 0}));
}

TEST(OnnxTensors, SizesAreCheckedBeforeAllocating) {
  const auto read = [](int64_t size, const std::string& data) {
    onnx::parse_model(model_with_vector(7, size, data));
  };
  EXPECT_ERROR(ModelError, read(1L << 45, field(7, 1)), "tensor \"w\"", "but it has 1");
  EXPECT_ERROR(ModelError, read(2, field(9, "abc")), "i64[2] needs 16 bytes, but it has 3");
  EXPECT_ERROR(ModelError, read(-2, ""), "tensor \"w\"", "negative");
  EXPECT_ERROR(ModelError, read(1L << 62, ""), "too many elements");
  EXPECT_ERROR(ModelError, read(1, field(1, std::string(max_stored_rank, '\1'))), "65 axes");
}

TEST(OnnxTensors, ForeignTypesSurviveAndFailOnlyWhenUsed) {
  for (const auto& [code, name, data] : {std::tuple{8, "string", field(6, "a") + field(6, "bc")},
                                         {22, "int4", field(9, "\x21")},
                                         {99, "number 99", field(5, 1)}}) {
    const std::string bytes = serialize_model(onnx::parse_model(model_with_vector(code, 2, data)));
    EXPECT_NE(bytes.find(field(1, 2) + field(2, code) + data), bytes.npos) << name;
    EXPECT_ERROR(UnsupportedError, first_weight(onnx::parse_model(bytes)), "\"w\"", name);
  }
}

TEST(OnnxMessages, UnknownFieldsAreWrittenBackAtEveryLevel) {
  const auto mark = [](int id) { return field(900, "mark " + std::to_string(id)); };
  const std::string attribute = field(1, "a") + field(20, 11) + field(22, "sparse") + mark(0);
  const std::string node = field(4, "Op") + field(5, attribute) + mark(1);
  const std::string type = field(1, field(1, 1) + field(2, field(1, field(1, 3) + mark(2))));
  const std::string graph = field(1, node) + field(11, field(1, "x") + field(2, type) + mark(3)) +
                            field(5, field(1, 0) + field(2, 1) + mark(4)) + mark(5);
  const std::string original = model_with(graph) + field(25, mark(6)) + mark(7) +
                               field(8, field(1, "mine") + field(2, 1) + mark(8));

  const std::string written = serialize_model(onnx::parse_model(original));
  for (int id = 0; id <= 8; ++id) EXPECT_NE(written.find(mark(id)), written.npos) << id;
  EXPECT_NE(written.find(field(22, "sparse")), written.npos);
  EXPECT_EQ(serialize_model(onnx::parse_model(written)), written);
}

TEST(OnnxMessages, ANameThatWasEmptyCanBeKeptOrSet) {
  auto model = onnx::parse_model(model_with(field(1, field(3, "") + field(4, "Op"))));
  EXPECT_NE(serialize_model(model).find(field(3, "") + field(4, "Op")), std::string::npos);
  model.graph.nodes.at(0).name = "named";
  EXPECT_EQ(onnx::parse_model(serialize_model(model)).graph.nodes.at(0).name, "named");
}

TEST(OnnxMessages, FunctionsSubgraphsAndAttributesRoundTrip) {
  using Reference = onnx::Attribute::Reference;
  const onnx::Graph branch = {.name = "then", .initializers = {{"c", counting(2)}}};
  const onnx::Node node = {.op_type = "If",
                           .inputs = {"x", ""},
                           .attributes = {{"branch", branch},
                                          {"alpha", Reference{"scale", 1}},
                                          {"pads", Ints{-1, 0}},
                                          {"none", std::vector<float>{}},
                                          {"modes", Names{"a", ""}}}};
  onnx::Model model = model_of(counting(1));
  model.functions = {{.name = "F",
                      .domain = "local",
                      .overload = "v2",
                      .attribute_defaults = {{"scale", 0.5F}},
                      .nodes = {node}}};
  model.metadata = {{"key", "value"}};

  const onnx::Model read = onnx::parse_model(serialize_model(model));
  const onnx::Function& function = read.functions.at(0);
  const auto value = [&](const char* name) {
    return function.nodes[0].find_attribute(name)->value;
  };
  EXPECT_EQ(read.metadata.at(0).value, "value");
  EXPECT_EQ(function.overload, "v2");
  EXPECT_EQ(std::get<float>(function.attribute_defaults.at(0).value), 0.5F);
  EXPECT_EQ(function.nodes.at(0).inputs, node.inputs);
  EXPECT_EQ(std::get<Reference>(value("alpha")).name, "scale");
  EXPECT_EQ(std::get<Ints>(value("pads")), (Ints{-1, 0}));
  EXPECT_TRUE(std::get<std::vector<float>>(value("none")).empty());
  EXPECT_EQ(std::get<Names>(value("modes")), (Names{"a", ""}));
  EXPECT_TRUE(
      identical(std::get<onnx::Graph>(value("branch")).initializers.at(0).tensor(), counting(2)));
}

TEST(OnnxMessages, NestingIsLimited) {
  std::string graph;
  const auto nest = [&] { graph = field(1, field(5, field(6, graph) + field(20, 5))); };
  for (int depth = 1; depth < max_graph_nesting; ++depth) nest();
  EXPECT_EQ(onnx::parse_model(model_with(graph)).graph.nodes.size(), 1);
  nest();
  EXPECT_ERROR(ModelError, onnx::parse_model(model_with(graph)), "nested more than 64");
}

TEST(OnnxFiles, ACutAtAnyLengthIsRefused) {
  const TempFolder folder;
  const std::string usual_order = model_with(field(1, field(4, "Op") + field(7, "mine"))) +
                                  field(8, field(1, "mine") + field(2, 1));
  onnx::Model with_metadata = model_of(counting(4));
  with_metadata.metadata = {{"key", "value"}};
  for (const std::string& whole : {usual_order, serialize_model(with_metadata)}) {
    EXPECT_EQ(onnx::read_model(folder.write("m.onnx", whole)).ir_version, 9);
    for (size_t size = 1; size < whole.size(); ++size) {
      EXPECT_ERROR(ModelError, Model(folder.write("m.onnx", whole.substr(0, size))), "m.onnx\"",
                   "cut short");
    }
  }
}

TEST(OnnxFiles, AnyChangedByteIsReadOrRefused) {
  onnx::Model model = model_of(counting(2));
  model.graph.inputs = {onnx::value_info({"x", DType::f32, {{"n", 2}}})};
  model.graph.nodes = {{.op_type = "Op", .attributes = {{"a", Ints{1, 2}}, {"b", 1.0F}}}};
  const std::string whole = serialize_model(model);
  int refused = 0;
  for (size_t bit = 0; bit < 8 * whole.size(); ++bit) {
    std::string bytes = whole;
    bytes[bit / 8] = static_cast<char>(bytes[bit / 8] ^ 1 << bit % 8);
    try {
      serialize_model(onnx::parse_model(bytes));
    } catch (const ModelError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, whole.size());
}

TEST(OnnxFiles, CommonMistakesAreNamed) {
  const TempFolder folder;
  const auto open = [&](const std::string& bytes) { Model(folder.write("m.onnx", bytes)); };
  EXPECT_ERROR(Error, Model(folder / "absent.onnx"), "absent.onnx", "No such file");
  EXPECT_ERROR(Error, Model(folder.path()), folder.path(), "a folder");
  EXPECT_ERROR(ModelError, open(""), "m.onnx", "empty");
  EXPECT_ERROR(ModelError, open("version https://git-lfs.github.com/spec/v1\n"), "git lfs pull");
  EXPECT_ERROR(ModelError, open("PK\3\4" + std::string(26, '\0') + "model/data.pkl"), "PyTorch",
               "torch.onnx.export");
  EXPECT_ERROR(ModelError, open("<!DOCTYPE html>\n"), "text file");
  EXPECT_ERROR(ModelError, open("\2\0\0\0\0\0\0\0{}"s), "safetensors");
}

TEST(ExternalData, IsReadAtAnyOffsetThroughTheLinksOfACache) {
  const TempFolder blobs, snapshot;
  const std::string model = model_with_vector(1, 3, external("m.onnx_data", "3"));
  const std::string data = "pad" + std::string(bytes_of(counting(4)));
  std::filesystem::create_symlink(blobs.write("1", model), snapshot / "m.onnx");
  std::filesystem::create_symlink(blobs.write("2", data), snapshot / "m.onnx_data");
  EXPECT_TRUE(identical(first_weight(onnx::read_model(snapshot / "m.onnx")), counting(3)));
}

TEST(ExternalData, OfAnUnknownTypeOutlastsStrayValuesInTheModel) {
  const TempFolder folder;
  folder.write("w.bin", "kept");
  const std::string stray = field(5, 1);
  const Model model(folder.write("m.onnx", model_with_vector(17, 4, external("w.bin") + stray)));
  EXPECT_NE(Model::from_bytes(model.to_bytes()).to_bytes().find("kept"), std::string::npos);
}

TEST(ExternalData, AFileIsCopiedOnceHoweverItIsSpelled) {
  const TempFolder folder;
  folder.write("w.bin", bytes_of(counting(3)));
  std::string graph;
  for (const std::string location : {"w.bin", "./w.bin", ".//w.bin", "w.bin"})
    graph += field(5, field(1, 3) + field(2, 1) + external(location));
  EXPECT_EQ(onnx::read_model(folder.write("m.onnx", model_with(graph))).files.size(), 2);
}

TEST(ExternalData, FaultsNameTheTensorAndTheFile) {
  const TempFolder folder;
  const auto open = [&](const std::string& data) {
    Model(folder.write("m.onnx", model_with_vector(1, 3, data)));
  };
  const std::string absolute = folder.write("w.bin", std::string(12, '\0'));
  folder.write("lfs.bin", "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_ERROR(ModelError, open(external("absent.bin")), "m.onnx", "\"w\"",
               "absent.bin\": No such");
  EXPECT_ERROR(ModelError, open(external("w.bin", "1")), "w.bin", "cut short", "has 12");
  EXPECT_ERROR(ModelError, open(external("w.bin", "9223372036854775807")), "cut short");
  EXPECT_ERROR(ModelError, open(external("w.bin", "-1")), "\"-1\", is not a size");
  EXPECT_ERROR(ModelError, open(external("lfs.bin")), "lfs.bin", "Git LFS");
  EXPECT_ERROR(ModelError, open(external(absolute)), "outside the model's folder");
  EXPECT_ERROR(ModelError, open(external("a/../../w.bin")), "outside the model's folder");
  EXPECT_ERROR(ModelError, Model::from_bytes(model_with_vector(1, 3, external("w.bin"))),
               "opened by its path");
}

TEST(ExternalData, SavingOverTheOpenModelReplacesOnlyItsOwnData) {
  const TempFolder folder;
  const std::string path = folder.write("m.onnx", model_with_vector(1, 300, external("w.bin")));
  folder.write("w.bin", bytes_of(counting(300)));

  Model(path).save(path);
  const Model open(path);
  open.save(path);

  EXPECT_EQ(folder.names(), (Names{"m.onnx", "m.onnx.data", "w.bin"}));
  EXPECT_TRUE(identical(first_weight(ModelAccess::proto(open)), counting(300)));
  EXPECT_TRUE(identical(first_weight(onnx::read_model(path)), counting(300)));
  EXPECT_TRUE(identical(first_weight(onnx::parse_model(open.to_bytes())), counting(300)));
}

TEST(ExternalData, ARenamedModelKeepsItsData) {
  const TempFolder folder;
  write_model(model_of(counting(300), true), folder / "last.onnx");
  std::filesystem::rename(folder / "last.onnx", folder / "best.onnx");
  write_model(model_of(counting(400), true), folder / "last.onnx");
  EXPECT_TRUE(identical(first_weight(onnx::read_model(folder / "best.onnx")), counting(300)));

  write_model(model_of(counting(500)), folder / "last.onnx");
  EXPECT_EQ(folder.names().size(), 3);
}

TEST(ModelClass, ListsTheInputsThatMustBeFed) {
  onnx::Model proto = model_of(counting(2));
  proto.graph.inputs = {onnx::value_info({"w", DType::f32, {{2}}}),
                        onnx::value_info({"x", DType::i64, {{"batch", "", 0}}}),
                        onnx::value_info({"scalar", DType::boolean, std::vector<Dim>{}}),
                        onnx::value_info({"any", DType::f16})};
  proto.graph.outputs = {{.name = "list", .type = field(4, "")}};
  const Model model = Model::from_bytes(serialize_model(proto));

  Names types;
  for (const TensorInfo& input : model.inputs()) types.push_back(describe_type(input));
  EXPECT_EQ(types, (Names{"i64[batch,?,0]", "bool[]", "f16[...]"}));
  EXPECT_ERROR(UnsupportedError, model.outputs(), "\"list\" is a sequence");
  EXPECT_ERROR(ModelError, onnx::tensor_info({.name = "y"}), "does not declare", "\"y\"");
}

TEST(ModelClass, RefusesToBeOneMessageAbove2GB) {
  onnx::Model model = model_of(Tensor(DType::u8, {1 << 24}));
  model.graph.initializers.resize(128, model.graph.initializers[0]);
  EXPECT_ERROR(UnsupportedError, serialize_model(model), "2 GB", "save it to a file");
}

TEST(Builder, MakesParametersInitializersAndConstantsNodes) {
  Builder builder(18);
  const std::string x = builder.input("x", DType::f32, {"batch", 2});
  const std::string sum = builder.op("Add", {x, builder.parameter("bias", counting(2))});
  const std::string scaled = builder.op("Mul", {sum, builder.constant(counting(2))});
  const std::string y = builder.op("Elu", {scaled}, {{"alpha", 0.5}});
  const Names halves = builder.multi_op("Split", {y, ""}, {{"num_outputs", 2}}, {"left", ""});
  builder.output("left", DType::f32, {"half", 2});

  const onnx::Model model = onnx::parse_model(builder.build().to_bytes());
  EXPECT_EQ(onnx::opset_version(model.opsets, "ai.onnx"), 18);
  EXPECT_EQ(model.graph.inputs.size(), 1);
  EXPECT_EQ(model.graph.initializers.size(), 1);
  EXPECT_EQ(model.graph.nodes.at(1).op_type, "Constant");
  EXPECT_EQ(std::get<float>(model.graph.nodes.at(3).attributes.at(0).value), 0.5F);
  EXPECT_EQ(model.graph.nodes.at(4).outputs, halves);
  EXPECT_NE(halves[1], "");
}

TEST(Builder, ARefusedCallChangesNothing) {
  Builder builder;
  builder.input("x", DType::f32, {2});
  builder.output("x", DType::f32, {2});
  const std::string before = builder.build().to_bytes();

  EXPECT_ERROR(InputError, builder.op("Relu", {"z"}), "Relu reads \"z\"");
  EXPECT_ERROR(InputError, builder.parameter("x", counting(2)), "already has a tensor named \"x\"");
  EXPECT_ERROR(InputError, builder.multi_op("Split", {"x"}, {}, {"y", "y"}), "\"y\"");
  EXPECT_ERROR(InputError, builder.input("y", DType::f32, {-1}), "f32[-1]", "\"batch\"");
  EXPECT_ERROR(InputError, builder.output("y", DType::f32, {2}), "\"y\" cannot be an output");
  EXPECT_ERROR(InputError, builder.output("x", DType::f32, {2}), "already an output");
  EXPECT_EQ(builder.build().to_bytes(), before);
  EXPECT_EQ(builder.op("Relu", {"x"}, {}, "y"), "y");
}

}  // namespace
}  // namespace taut
