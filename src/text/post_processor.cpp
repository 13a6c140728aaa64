#include "text/post_processor.hpp"

#include "base/errors.hpp"
#include "text/limits.hpp"

namespace taut::text {
namespace {

using Part = PostProcessor::Part;
using enum Part::Kind;

std::vector<Part> read_template(const Setting& items, const Setting& special_tokens, bool is_pair) {
  std::vector<Part> parts;
  for (const Setting& item : items.items()) {
    if (const Setting text = item["Sequence"]; !text.is_null()) {
      const std::string name = text["id"].text();
      if (name != "A" && (name != "B" || !is_pair)) text["id"].reject("the name of a text");
      parts.push_back({name == "A" ? first_text : second_text, text["type_id"].count(0)});
    } else {
      const Setting token = item["SpecialToken"];
      for (const Setting& id : special_tokens[token["id"].text()]["ids"].items())
        parts.push_back({special, token["type_id"].count(0), id.count()});
    }
    require<UnsupportedError>(parts.size() <= max_frame_parts,
                              "a template of post_processor has more than {} parts",
                              max_frame_parts);
  }
  return parts;
}

}  // namespace

PostProcessor::PostProcessor(const Setting& setting)
    : single_{{first_text}}, pair_{{first_text}, {second_text, 1}} {
  int frames = 0;
  for (const Setting& step : setting.steps("processors")) {
    const std::string type = step["type"].text();
    if (type == "ByteLevel" || type == "RobertaProcessing")
      trims_offsets_ |= step["trim_offsets"].flag(true);
    if (type == "ByteLevel") continue;
    read_frame(step);
    require<UnsupportedError>(++frames == 1,
                              "post_processor has more than one step that adds special tokens");
  }
}

void PostProcessor::read_frame(const Setting& step) {
  const std::string type = step["type"].text();
  if (type == "TemplateProcessing") {
    single_ = read_template(step["single"], step["special_tokens"], false);
    pair_ = read_template(step["pair"], step["special_tokens"], true);
    return;
  }
  if (type != "BertProcessing" && type != "RobertaProcessing") step["type"].refuse();
  const Part start = {special, 0, step["cls"].pair()[1].count()};
  const Part end = {special, 0, step["sep"].pair()[1].count()};
  single_ = {start, {first_text}, end};
  if (type == "BertProcessing") {
    pair_ = {start, {first_text}, end, {second_text, 1}, {special, 1, end.id}};
  } else {
    pair_ = {start, {first_text}, end, end, {second_text}, end};
  }
}

EncodedPair PostProcessor::join(const std::vector<Token>& first, const std::vector<Token>* second,
                                bool special_tokens) const {
  EncodedPair out;
  for (const Part& part : second ? pair_ : single_) {
    if (part.kind != special) {
      for (const Token& token : part.kind == first_text ? first : *second)
        out.ids.push_back(token.id);
    } else if (special_tokens) {
      out.ids.push_back(part.id);
    }
    if (second) out.type_ids.resize(out.ids.size(), part.type_id);
  }
  return out;
}

}  // namespace taut::text
