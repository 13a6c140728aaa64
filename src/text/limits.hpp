#pragma once

// A downloaded tokenizer is data, and its chat template is a program. These limits keep either from
// exhausting the stack, the memory or the user's patience. All are far above what real ones need.

#include <cstddef>
#include <cstdint>

namespace taut::text {

constexpr int64_t max_json_file_bytes = 256 << 20;
/// The count leaves out the entries of the vocabulary, the merges and the added tokens.
constexpr int64_t max_json_values = 1'000'000;
/// The limit holds for lists and objects within each other, in JSON and in a template's values.
constexpr int max_value_nesting = 64;

constexpr int64_t max_tokens = 1 << 22;
constexpr size_t max_token_bytes = 1 << 14;
/// The limit holds for each of the normaliser, the pre-tokenizer, the post-processor and the
/// decoder.
constexpr size_t max_sequence_steps = 32;
/// Each part of a post-processor's template may repeat a whole text, so they must be few.
constexpr size_t max_frame_parts = 64;
/// With this limit, 32 bits hold any position in a text, even after it has grown.
constexpr size_t max_text_bytes = 1 << 28;

/// Returns how long a text may become by normalising or decoding. NFKD's worst factor is 11.
constexpr size_t max_grown_bytes(size_t bytes) {
  return bytes < max_text_bytes / 32 ? 32 * bytes + 1024 : max_text_bytes + 1024;
}

constexpr size_t max_template_bytes = 1 << 20;
/// The limit holds for tags and brackets within each other.
constexpr int max_template_nesting = 64;
/// The limit holds for the tags, operators and macros that are under way at one time.
constexpr int max_template_depth = 400;
/// A step is a tag, an operator, an item of a list, or `bytes_per_step` bytes of text.
constexpr int64_t max_template_steps = 10'000'000;
constexpr size_t bytes_per_step = 32;
/// The limit holds for the output, and for each string on the way to it.
constexpr size_t max_rendered_bytes = 32 << 20;

}  // namespace taut::text
