#include <algorithm>
#include <memory>

#include "base/errors.hpp"
#include "ctc/alignment.hpp"
#include "ctc/beam_search.hpp"
#include "ctc/word_scorer.hpp"
#include "taut/ctc.hpp"

namespace taut::ctc {
namespace {

/// A search in the middle of one recording. It keeps all frames, since the times of a path's labels
/// come from aligning it with them at the end.
class Recording {
 public:
  Recording(const SearchOptions& options, const Tensor& first_chunk)
      : width_(options.beam_width),
        frames_(frames_of({first_chunk.dtype(), {0, 1, first_chunk.shape()[1]}}, nullptr,
                          {options.scores.blank, options.scores.from_logits})),
        hotwords_(options, frames_.classes),
        words_(options, frames_.classes),
        plan_{{frames_.dtype, 1, 0, frames_.classes, width_}},
        block_(SearchScratch(plan_, nullptr).bytes),
        search_(frames_, options, hotwords_, {plan_, block_.data()}),
        tree_(1) {
    search_.move_prefixes(tree_.data());
    search_.start(&words_);
  }
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  void require_fit(const Tensor& chunk) const {
    require<InputError>(
        chunk.dtype() == frames_.dtype && chunk.shape()[1] == frames_.classes,
        "the chunk has {} classes in {}, but the recording began with {} classes in {}",
        chunk.shape()[1], chunk.dtype(), frames_.classes, frames_.dtype);
  }

  void feed(const Tensor& chunk) {
    const auto* bytes = static_cast<const std::byte*>(chunk.data());
    scores_.insert(scores_.end(), bytes, bytes + chunk.byte_size());
    frames_.data = scores_.data();
    for (const int64_t end = frames_.time + chunk.shape()[0]; frames_.time < end; ++frames_.time) {
      make_room();
      require<InputError>(search_.advance(0, frames_.time),
                          "no path is possible at frame {}: its scores hold NaN or infinities",
                          frames_.time);
    }
  }

  Labels best_labels() const { return search_.labels_of(search_.best_prefix()); }

  std::vector<Path> finish() {
    std::vector<Path> paths;
    for (const Beam& beam : search_.finish())
      paths.push_back(search_.path_of(beam, 0, frames_.time));
    return paths;
  }

 private:
  void make_room() {
    const int64_t needed = search_.prefixes() + width_;
    if (needed <= std::ssize(tree_)) return;
    require<InputError>(needed <= INT32_MAX, "the recording is too long for a beam_width of {}",
                        width_);
    tree_.resize(std::min<int64_t>(2 * needed, INT32_MAX));
    search_.move_prefixes(tree_.data());
  }

  int64_t width_;
  Frames frames_;
  Hotwords hotwords_;
  WordScorer words_;
  InferencePlan plan_;
  std::vector<std::byte> block_, scores_;
  BeamSearch search_;
  std::vector<Prefix> tree_;
};

}  // namespace

struct StreamingSearch::Impl {
  SearchOptions options;
  /// This is null between recordings.
  std::unique_ptr<Recording> recording;
};

StreamingSearch::StreamingSearch(SearchOptions options) : impl_(std::make_unique<Impl>()) {
  check_search(options);
  require<InputError>(options.beam_width < INT32_MAX, "beam_width must be below {}, but is {}",
                      INT32_MAX, options.beam_width);
  impl_->options = std::move(options);
}

StreamingSearch::StreamingSearch(StreamingSearch&&) noexcept = default;
StreamingSearch& StreamingSearch::operator=(StreamingSearch&&) noexcept = default;
StreamingSearch::~StreamingSearch() = default;

Labels StreamingSearch::feed(const Tensor& x) {
  require<InputError>(
      is_float(x.dtype()) && x.shape().size() == 2,
      "a chunk needs floating-point scores of shape [time, classes], but they are {}", type_of(x));
  const Tensor chunk = x.dtype() == DType::f64 ? x : cast(x, DType::f32);
  if (!impl_->recording) impl_->recording = std::make_unique<Recording>(impl_->options, chunk);
  impl_->recording->require_fit(chunk);
  try {
    impl_->recording->feed(chunk);
  } catch (...) {
    impl_->recording.reset();
    throw;
  }
  return impl_->recording->best_labels();
}

std::vector<Path> StreamingSearch::finish() {
  const std::unique_ptr<Recording> recording = std::move(impl_->recording);
  return recording ? recording->finish() : std::vector<Path>(1);
}

}  // namespace taut::ctc
