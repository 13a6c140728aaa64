#include "ctc/line_reader.hpp"

#include <algorithm>

#include "ctc/characters.hpp"

namespace taut::ctc {
namespace {

void require_text(std::string_view head) {
  require<InputError>(!head.starts_with("mmap lm "),
                      "it is in KenLM's binary format, which Taut does not read\n"
                      "hint: give the ARPA file that it was built from.");
  require<InputError>(!head.starts_with("\x1F\x8B"),
                      "it is compressed with gzip\nhint: unpack it with gunzip.");
  require<InputError>(!head.starts_with("\xFF\xFE") && !head.starts_with("\xFE\xFF"),
                      "it is UTF-16 text\nhint: save it as UTF-8.");
  require<InputError>(head.find('\0') == std::string_view::npos,
                      "it is not UTF-8 text; it may be compressed, binary or UTF-16");
}

}  // namespace

void split_fields(std::string_view text, std::vector<std::string_view>& fields) {
  const auto is_gap = [](unsigned char byte) { return byte <= ' ' && is_space(byte); };
  fields.clear();
  for (auto at = text.begin(); (at = std::find_if_not(at, text.end(), is_gap)) != text.end();) {
    const auto end = std::find_if(at, text.end(), is_gap);
    fields.emplace_back(at, end);
    at = end;
  }
}

std::string excerpt(std::string_view field) {
  constexpr size_t most = 40;
  return utf8_of(characters_of(field.substr(0, most))) + (field.size() > most ? "..." : "");
}

LineReader::LineReader(const std::string& path) : file_(File::open(path)), size_(file_.size()) {
  fill();
  require_text(unread_.substr(0, 4096));
  if (unread_.starts_with("\xEF\xBB\xBF")) unread_.remove_prefix(3);
}

void LineReader::fill() {
  if (unread_.size() >= longest_line + 2 || offset_ == size_) return;
  const size_t kept = unread_.size();
  const int64_t count = std::min<int64_t>(4 * longest_line, size_ - offset_);
  buffer_.erase(0, buffer_.size() - kept);
  buffer_.resize(kept + count);
  file_.read(offset_, std::span(buffer_).subspan(kept));
  offset_ += count;
  unread_ = buffer_;
}

bool LineReader::next() {
  fields_.clear();
  while (fields_.empty()) {
    fill();
    if (unread_.empty()) return false;
    ++line_;
    const size_t end =
        std::ranges::find_if(unread_, [](char c) { return c == '\n' || c == '\r'; }) -
        unread_.begin();
    if (end > longest_line) refuse("it is longer than the limit of 1 MiB");
    split_fields(unread_.substr(0, end), fields_);
    unread_.remove_prefix(end);
    if (!unread_.empty()) unread_.remove_prefix(unread_.starts_with("\r\n") ? 2 : 1);
  }
  return true;
}

std::string_view LineReader::word(size_t field) const {
  const std::string_view text = fields_[field];
  if (utf8_of(characters_of(text)) != text)
    refuse("\"{}\" is not UTF-8\nhint: save the file as UTF-8.", excerpt(text));
  return text;
}

}  // namespace taut::ctc
