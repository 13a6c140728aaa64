// Reads the bytes as a tokenizer.json, and encodes and decodes with it.

#include "base/errors.hpp"
#include "fuzz/fuzzer.hpp"
#include "support/files.hpp"
#include "taut/tokenizer.hpp"
#include "text/unicode.hpp"

namespace taut {
namespace {

void use_tokenizer(const Tokenizer& tokenizer, std::string_view own_text) {
  constexpr std::string_view text =
      " ab  Abe\u0301 \uFB01 12,\r\n\u4E2D\u1100\u1161 <unk><mask> \u00E9";
  std::vector<int64_t> ids = tokenizer.encode_pair(text, "b").ids;
  for (int64_t id = 0; id < 16; ++id) ids.push_back(id);
  const std::string decoded = tokenizer.decode(ids, true);
  ensure(text::valid_utf8_prefix(decoded) == decoded.size(), "a decoded text is not UTF-8");
  tokenizer.decode(tokenizer.encode(own_text));
}

}  // namespace

void fuzz(std::string_view bytes) {
  static const TempFolder folder;
  const std::string path = folder.write("tokenizer.json", bytes);
  // The file's beginning holds its added tokens, so it is a text that has them.
  is_accepted([&] { use_tokenizer(Tokenizer(path), bytes.substr(0, 400)); });
}

}  // namespace taut
