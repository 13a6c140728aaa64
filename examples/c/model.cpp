// Writes a small model for train.c.
//
//   mlp_model model.onnx

#include <cmath>
#include <iostream>
#include <taut/taut.hpp>

int main(int argc, char** argv) try {
  if (argc != 2) throw taut::Error("give the path of the model to write");
  std::vector<float> weights(4L * 16);
  for (size_t i = 0; i < weights.size(); ++i) weights[i] = std::sin(static_cast<float>(i * i));

  taut::Builder b;
  b.op("MatMul",
       {b.input("x", taut::DType::f32, {"batch", 4}), b.parameter("weight", {{4, 16}, weights})},
       {}, "linear");
  b.output(b.op("Tanh", {"linear"}, {}, "hidden"), taut::DType::f32, {"batch", 16});
  b.build().save(argv[1]);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
