#include "text/pattern.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <memory>
#include <new>

#include "base/errors.hpp"
#include "text/regex_dialect.hpp"
#include "text/unicode.hpp"

namespace taut::text {
namespace {

std::string message_of(int error) {
  PCRE2_UCHAR message[256] = {};
  pcre2_get_error_message(error, message, sizeof message);
  return reinterpret_cast<const char*>(message);
}

/// Returns null and sets `error` if the expression is bad.
std::shared_ptr<pcre2_code> compile(std::string_view expression, int& error) {
  size_t offset = 0;
  return {pcre2_compile(reinterpret_cast<PCRE2_SPTR>(expression.data()), expression.size(),
                        PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error,
                        &offset, nullptr),
          pcre2_code_free};
}

bool is_script(std::string_view name) {
  int error = 0;
  return compile(fmt::format("\\p{{sc:{}}}", name), error) != nullptr;
}

void visit_matches(const pcre2_code* code, std::string_view expression, std::string_view text,
                   const MatchVisitor& visit) {
  if (text.empty()) return;
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> context(
      pcre2_match_context_create(nullptr), pcre2_match_context_free);
  if (!data || !context) throw std::bad_alloc();
  // A sound expression goes over one huge word a few times, and a bad one would never finish.
  pcre2_set_match_limit(context.get(), std::min<size_t>(100'000 + 16 * text.size(), UINT32_MAX));
  pcre2_set_heap_limit(context.get(), 256 << 10);

  const size_t* found = pcre2_get_ovector_pointer(data.get());
  size_t last_end = text.npos;
  for (size_t at = 0; at <= text.size();) {
    const auto match = [&](uint32_t options) {
      // The text is known to be valid, and checking it for each match would take quadratic time.
      return pcre2_match(code, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), at,
                         PCRE2_NO_UTF_CHECK | options, data.get(), context.get());
    };
    int result = match(0);
    if (result == PCRE2_ERROR_JIT_STACKLIMIT) result = match(PCRE2_NO_JIT);
    if (result == PCRE2_ERROR_NOMATCH) return;
    if (result < 0) {
      fail<UnsupportedError>("the tokenizer's pattern \"{}\" is too costly for this text: {}",
                             expression, message_of(result));
    }
    if (found[1] == last_end) {
      at += at < text.size() ? character_length(text[at]) : 1;
      continue;
    }
    visit(found[0], found[1]);
    at = last_end = found[1];
  }
}

}  // namespace

Pattern literal_pattern(std::string wanted) {
  return [wanted = std::move(wanted)](std::string_view text, const MatchVisitor& visit) {
    if (wanted.empty()) return;
    for (size_t at = 0; (at = find_text(text, wanted, at)) != text.npos; at += wanted.size())
      visit(at, at + wanted.size());
  };
}

Pattern character_pattern(bool (*is_wanted)(char32_t)) {
  return [=](std::string_view text, const MatchVisitor& visit) {
    for (size_t at = 0; at < text.size();) {
      const size_t begin = at;
      if (is_wanted(read_character(text, at))) visit(begin, at);
    }
  };
}

Pattern regex_pattern(std::string_view expression) {
  int error = 0;
  const std::shared_ptr<pcre2_code> code = compile(to_pcre2(expression, is_script), error);
  if (!code) {
    fail<UnsupportedError>("the pattern \"{}\" cannot be compiled: {}", expression,
                           message_of(error));
  }
  // Where the system allows no generated code, this fails and PCRE2 interprets the expression.
  pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);
  return
      [code, source = std::string(expression)](std::string_view text, const MatchVisitor& visit) {
        visit_matches(code.get(), source, text, visit);
      };
}

Pattern read_pattern(const Setting& setting) {
  return setting["Regex"].is_null() ? literal_pattern(setting["String"].text())
                                    : regex_pattern(setting["Regex"].text());
}

}  // namespace taut::text
