// A build with TAUT_WITH_TEXT=OFF compiles this file in the place of all others in the folder, so
// that the library has the same symbols and says what it lacks.

#include "base/errors.hpp"
#include "taut/tokenizer.hpp"

namespace taut {
namespace {

[[noreturn]] void refuse() {
  fail<UnsupportedError>(
      "this build of Taut cannot tokenize text\n"
      "  hint: install PCRE2 and utf8proc, and build with -DTAUT_WITH_TEXT=ON.");
}

}  // namespace

Tokenizer::Tokenizer(const std::string&) { refuse(); }
std::vector<int64_t> Tokenizer::encode(std::string_view, bool) const { refuse(); }
EncodedPair Tokenizer::encode_pair(std::string_view, std::string_view, bool) const { refuse(); }
std::string Tokenizer::decode(std::span<const int64_t>, bool) const { refuse(); }
std::vector<int64_t> Tokenizer::chat(const Messages&, const ChatOptions&) const { refuse(); }
RenderedChat Tokenizer::render_chat(const Messages&, const ChatOptions&) const { refuse(); }
bool Tokenizer::has_chat_template() const { refuse(); }
int64_t Tokenizer::vocabulary_size() const { refuse(); }
std::optional<int64_t> Tokenizer::id_of(std::string_view) const { refuse(); }
std::optional<int64_t> Tokenizer::end_id() const { refuse(); }
std::optional<int64_t> Tokenizer::padding_id() const { refuse(); }

}  // namespace taut
