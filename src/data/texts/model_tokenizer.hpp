#pragma once

#include <cstdint>

#include "formats/onnx.hpp"
#include "taut/tokenizer.hpp"

namespace taut {

/// Opens the tokenizer among the files that came with the model, which a checkpoint holds too.
Tokenizer open_tokenizer(const onnx::Model& model);

/// Returns a bound on the memory that opening it takes, from the size of its file.
int64_t tokenizer_bytes(const onnx::Model& model);

}  // namespace taut
