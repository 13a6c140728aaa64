#include "data/texts/token_arrays.hpp"

#include <algorithm>
#include <utility>

#include "base/errors.hpp"
#include "data/inputs.hpp"
#include "data/samples/settings.hpp"
#include "data/texts/model_tokenizer.hpp"
#include "options/warnings.hpp"
#include "taut/plan.hpp"

namespace taut {
namespace {

// These are the libraries' pages with a model's graph, and what tokenizing makes of a row's byte.
constexpr int64_t process_bytes = 24 << 20, bytes_per_row_byte = 64;

std::optional<int64_t> length_limit(const onnx::Model& model, std::optional<int64_t> wanted) {
  const auto lower_to = [&](int64_t most) { wanted = std::min(wanted.value_or(most), most); };
  if (const std::optional<int64_t> most = configured_length(model)) lower_to(*most);
  for (const auto& [name, dtype, shape] : onnx::fed_inputs(model)) {
    if (name != "input_ids" || !shape || shape->size() != 2) continue;
    if (const int64_t* fixed = fixed_size(shape->back())) lower_to(*fixed);
  }
  return wanted;
}

int64_t within_budget(int64_t bytes, const ReadOptions& options, std::string_view what) {
  if (bytes <= options.memory.value_or(bytes)) return bytes;
  throw BudgetError(
      fmt::format(
          "{} needs {} ({} bytes), but the budget is {}\n  hint: the job itself may need more.",
          what, format_bytes(bytes), bytes, format_bytes(*options.memory)),
      bytes);
}

}  // namespace

TokenArrays::TokenArrays(const onnx::Model& model, const ReadOptions& options, SampleFormat& format)
    : options_(options),
      max_length_(length_limit(model, options.max_length ? options.max_length : format.max_length)),
      held_bytes_(
          within_budget(process_bytes + tokenizer_bytes(model), options, "opening the tokenizer")),
      encoder_(open_tokenizer(model), format.text_column, max_length_) {
  format.max_length = max_length_;
}

void TokenArrays::require_room(const Row& row) const {
  int64_t bytes = 0;
  for (const Cell& cell : row.cells) bytes += std::ssize(cell.value);
  within_budget(held_bytes_ + bytes_per_row_byte * bytes, options_, "tokenizing it");
}

void TokenArrays::add(const Row& row) {
  require_room(row);
  const EncodedText text = encoder_.encode(row);
  cut_ += text.is_cut;
  append(text);
}

void TokenArrays::add_to_learn(const Row& row) {
  require_room(row);
  const EncodedText text = encoder_.encode_to_learn(row);
  cut_ += text.is_cut;
  // Nothing comes before the first token, so that is never predicted.
  if (text.ids.empty() || std::count(text.learnt.begin() + 1, text.learnt.end(), true) == 0) {
    ++dropped_;
    return;
  }
  append(text);
  const int64_t ignored = options_.loss && std::holds_alternative<CrossEntropy>(*options_.loss)
                              ? std::get<CrossEntropy>(*options_.loss).ignore_index
                              : CrossEntropy().ignore_index;
  for (size_t i = 0; i < text.ids.size(); ++i)
    labels_.append_integer(text.learnt[i] ? text.ids[i] : ignored);
}

void TokenArrays::append(const EncodedText& text) {
  ids_.write_integers(ids_.size() / 8, text.ids);
  mask_.append(std::string(text.ids.size(), 1));
  lengths_.append_integer(std::ssize(text.ids));
  ++count_;
}

Tensors TokenArrays::arrays() && {
  constexpr const char* hint =
      "--max-length, or max_length=, sets the length to which they are cut";
  require<InputError>(count_ > 0, "no sample has a token to learn\n  hint: {}.", hint);
  if (cut_ > 0) {
    warn(options_.on_warning, fmt::format("{} of {} samples are cut to {} tokens", cut_,
                                          count_ + dropped_, max_length_.value_or(0)));
  }
  if (dropped_ > 0) {
    warn(options_.on_warning,
         fmt::format("{} sample(s) are left out, since they have no token to learn", dropped_));
  }
  const Shape tokens = {mask_.size()};
  const Tensor lengths = std::move(lengths_).to_tensor(DType::i64, {count_});
  Tensors arrays;
  const auto add_ragged = [&](const std::string& name, Scratch& values, DType dtype) {
    arrays[name] = std::move(values).to_tensor(dtype, tokens);
    arrays[name + ".lengths"] = lengths;
  };
  add_ragged("input_ids", ids_, DType::i64);
  add_ragged("attention_mask", mask_, DType::u8);
  if (labels_.size() > 0) add_ragged("labels", labels_, DType::i64);
  return arrays;
}

}  // namespace taut
