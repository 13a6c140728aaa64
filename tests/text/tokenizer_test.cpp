// The Python tests compare with Hugging Face's libraries. These cover what only C++ can reach.

#include "taut/tokenizer.hpp"

#include <gtest/gtest.h>

#include "support/errors.hpp"
#include "support/files.hpp"

namespace taut {
namespace {

using Ids = std::vector<int64_t>;

/// Its files are gone when it is returned.
Tokenizer small_tokenizer() {
  const TempFolder folder;
  folder.write("tokenizer.json", R"({
    "added_tokens": [{"content": "<end>", "special": true}],
    "pre_tokenizer": {"type": "WhitespaceSplit"},
    "model": {"type": "WordPiece",
              "vocab": {"[UNK]": 0, "user": 1, "assistant": 2, "rain": 3, "##y": 4}}})");
  folder.write("chat_template.jinja",
               "{% for m in messages %}{{ m.role }} {{ m.content }}<end>{% endfor %}"
               "{{ 'assistant ' ~ opening if add_generation_prompt }}");
  return Tokenizer(folder.path());
}

TEST(Tokenizer, TakesMessagesAsStructsOrAsJson) {
  const Tokenizer tokenizer = small_tokenizer();
  EXPECT_EQ(tokenizer.chat({{"user", "rainy"}}), (Ids{1, 3, 4, 5}));
  EXPECT_EQ(tokenizer.chat(Messages::from_json(R"([{"role": "user", "content": "snow"}])"),
                           {.generation_prompt = true, .variables = R"({"opening": "rain"})"}),
            (Ids{1, 0, 5, 2, 3}));

  const std::vector<Message> turns = {{"user", "rain"}, {"assistant", "rainy"}};
  const RenderedChat chat = tokenizer.render_chat(turns);
  EXPECT_EQ(chat.text, "user rain<end>assistant rainy<end>");
  EXPECT_EQ(chat.ids, (Ids{1, 3, 5, 2, 3, 4, 5}));
  EXPECT_EQ(chat.learnt, (std::vector<bool>{false, false, false, false, true, true, true}));
}

TEST(Tokenizer, NamesWhatIsWrongWithAChat) {
  const Tokenizer tokenizer = small_tokenizer();
  EXPECT_ERROR(InputError, tokenizer.chat({{"user", "rain"}, {"assistant", "caf\xC3"}}),
               "the content of messages[1] is not valid UTF-8", "offset 3 is 0xC3");
  EXPECT_ERROR(InputError, tokenizer.chat({{"user", "rain"}}, {.variables = "[]"}),
               "variables must be a JSON object");
}

}  // namespace
}  // namespace taut
