// Writes an untrained byte-level GPT, whose token embedding is also its output weight.
//
//   gpt_model MODEL.onnx

#include <cmath>
#include <iostream>
#include <random>
#include <string>
#include <vector>

#include "sizes.hpp"
#include "taut/taut.hpp"

namespace gpt {
namespace {

using taut::DType;
using taut::Shape;
using taut::Tensor;

/// The builder refers to a tensor by its name.
using Name = std::string;

class GptBuilder {
 public:
  taut::Model build() {
    const Name tokens = onnx_.input("tokens", DType::i64, {"batch", context});
    const Name embedding = random_weight("token_embedding", {vocabulary, width}, 0.05F);
    const Name positions = random_weight("position_embedding", {context, width}, 0.05F);
    const Name mask = causal_mask();

    Name x = add(onnx_.op("Gather", {embedding, tokens}), positions);
    for (int layer = 0; layer < layers; ++layer) {
      const std::string block = "block" + std::to_string(layer);
      x = add(x, attention(block + ".attention", norm(block + ".norm1", x), mask));
      x = add(x, feed_forward(block + ".mlp", norm(block + ".norm2", x)));
    }
    onnx_.op("MatMul", {norm("norm", x), transpose(embedding, {1, 0})}, {}, "logits");
    onnx_.output("logits", DType::f32, {"batch", context, vocabulary});
    return onnx_.build();
  }

 private:
  Name attention(const std::string& name, const Name& x, const Name& mask) {
    constexpr int64_t head_width = width / heads;
    const auto project = [&](const std::string& part, const Shape& order) {
      const Name projected = linear(name + part, x, width, width);
      return transpose(reshape(projected, {-1, context, heads, head_width}), order);
    };
    const Name query = project(".query", {0, 2, 1, 3});
    const Name key = project(".key", {0, 2, 3, 1});
    const Name value = project(".value", {0, 2, 1, 3});

    const Name scale = onnx_.constant(filled({}, 1 / std::sqrt(float{head_width})));
    const Name scores = onnx_.op("Mul", {onnx_.op("MatMul", {query, key}), scale});
    const Name mixed = onnx_.op("MatMul", {onnx_.op("Softmax", {add(scores, mask)}), value});
    const Name joined = reshape(transpose(mixed, {0, 2, 1, 3}), {-1, context, width});
    return linear(name + ".out", joined, width, width);
  }

  Name feed_forward(const std::string& name, const Name& x) {
    const Name hidden = onnx_.op("Gelu", {linear(name + ".up", x, width, 4 * width)});
    return linear(name + ".down", hidden, 4 * width, width);
  }

  Name linear(const std::string& name, const Name& x, int64_t inputs, int64_t outputs) {
    const float deviation = 1 / std::sqrt(3 * static_cast<float>(inputs));
    const Name weight = random_weight(name + ".weight", {inputs, outputs}, deviation);
    const Name bias = onnx_.parameter(name + ".bias", filled({outputs}, 0));
    return add(onnx_.op("MatMul", {x, weight}), bias);
  }

  Name norm(const std::string& name, const Name& x) {
    const Name scale = onnx_.parameter(name + ".weight", filled({width}, 1));
    const Name bias = onnx_.parameter(name + ".bias", filled({width}, 0));
    return onnx_.op("LayerNormalization", {x, scale, bias});
  }

  /// Added to the scores, it hides each position's future from it.
  Name causal_mask() {
    Tensor mask(DType::f32, {context, context});
    const std::span<float> values = mask.mutable_values<float>();
    for (int64_t row = 0; row < context; ++row) {
      for (int64_t column = row + 1; column < context; ++column) {
        values[row * context + column] = -INFINITY;
      }
    }
    return onnx_.constant(mask);
  }

  Name add(const Name& a, const Name& b) { return onnx_.op("Add", {a, b}); }

  Name transpose(const Name& x, const Shape& order) {
    return onnx_.op("Transpose", {x}, {{"perm", order}});
  }

  Name reshape(const Name& x, const Shape& shape) {
    return onnx_.op("Reshape", {x, onnx_.constant(Tensor({std::ssize(shape)}, shape))});
  }

  Name random_weight(const std::string& name, const Shape& shape, float deviation) {
    Tensor weight(DType::f32, shape);
    std::normal_distribution<float> normal(0, deviation);
    for (float& value : weight.mutable_values<float>()) value = normal(random_);
    return onnx_.parameter(name, weight);
  }

  static Tensor filled(const Shape& shape, float fill) {
    Tensor tensor(DType::f32, shape);
    for (float& value : tensor.mutable_values<float>()) value = fill;
    return tensor;
  }

  taut::Builder onnx_;
  std::mt19937 random_;
};

}  // namespace
}  // namespace gpt

int main(int argc, char** argv) try {
  if (argc != 2) throw taut::Error("usage: gpt_model MODEL.onnx");
  gpt::GptBuilder().build().save(argv[1]);
} catch (const taut::Error& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
