#pragma once

#include <algorithm>

#include "cpu/threads.hpp"
#include "ctc/beam_search.hpp"

namespace taut::cpu {

/// Calls visit(search, sample) for each sample. Each of the plan's threads has a block of them, and
/// a search in its share of `scratch`. `visit` must not throw.
template <class Visit>
void search_each_sample(const ctc::Frames& frames, const ctc::SearchOptions& options,
                        const ctc::Hotwords& hotwords, const ctc::Plan& plan,
                        const Threads& threads, std::byte* scratch, const Visit& visit) {
  const int64_t block = ceil_div(frames.batch, plan.threads());
  const int64_t bytes = plan.scratch_bytes() / plan.threads();
  threads.each_alone(plan.threads(), [&](int64_t worker) {
    ctc::BeamSearch search(frames, options, hotwords, {plan.inference(), scratch + worker * bytes});
    const int64_t end = std::min((worker + 1) * block, frames.batch);
    for (int64_t sample = worker * block; sample < end; ++sample) visit(search, sample);
  });
}

}  // namespace taut::cpu
