#include "ctc/scratch.hpp"

namespace taut::ctc {

LossScratch::LossScratch(const LossPlan& plan, std::byte* block) {
  const bool keeps = plan.problem.with_gradient;
  const int64_t frames = keeps ? ceil_div(plan.problem.max_time, plan.parallel_time) : 0;
  row_size = round_up(plan.problem.max_label_length + 2, row_padding) + 2 * row_padding;
  segment = std::max<int64_t>(ceil_div(frames, plan.serial_time), 1);

  BumpAllocator allocator(block);
  const auto rows = [&](int64_t count) { return allocator.take<double>({count, row_size}); };
  own_state = rows(2);
  emissions = rows(1);
  own_skips = rows(1);
  crossing_state = rows(2);
  crossing_skips = rows(keeps ? 1 : 0);
  occupancies = rows(keeps ? 1 : 0);
  replayed_state = rows(plan.serial_time > 1 ? 2 : 0);
  checkpoints = rows(2 * (plan.serial_time - 1));
  table = rows(keeps ? segment : 0);
  normalizers = allocator.take<double>({frames, 2});
  bytes = allocator.bytes();
}

SearchScratch::SearchScratch(const InferencePlan& plan, std::byte* block) {
  const InferenceProblem& problem = plan.problem;
  BumpAllocator allocator(block);
  prefixes = allocator.take<Prefix>({problem.max_time + 1, problem.beam_width});
  beams = allocator.take<Beam>({problem.beam_width});
  candidates = allocator.take<Beam>({problem.beam_width});
  frame = allocator.take<double>({problem.classes});
  labels = allocator.take<int32_t>({problem.classes});
  bytes = allocator.bytes();
}

}  // namespace taut::ctc
