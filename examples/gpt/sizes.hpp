#pragma once

#include <cstdint>

namespace gpt {

/// A token is a byte.
constexpr int64_t vocabulary = 256;
/// The tokens that the model sees at once.
constexpr int64_t context = 32;
constexpr int64_t width = 64;
constexpr int64_t heads = 4;
constexpr int layers = 2;

}  // namespace gpt
