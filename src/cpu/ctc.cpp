#include "ops/ctc.hpp"

#include "cpu/ctc_loss.hpp"
#include "cpu/ctc_search.hpp"
#include "cpu/kernels.hpp"
#include "ctc/planner.hpp"

namespace taut::cpu {
namespace {

/// Reads the scores in either order of time and batch.
std::pair<Kernel, ctc::Frames> over_frames(const Site& site, const ctc::Scores& scores) {
  Kernel kernel = site.row_major();
  const Ints& strides = kernel.operand_strides[0] = dense_like(site.shape(0), site.strides[0], {2});
  ctc::Frames frames = ctc::frames_of(site.node.operands[0].type(), nullptr, scores);
  frames.time_stride = strides[0];
  frames.batch_stride = strides[1];
  return {kernel, frames};
}

Kernel loss_kernel(const CtcLoss& op, const Site& site) {
  auto [kernel, frames] = over_frames(site, {op.blank, op.from_logits});
  const int64_t width = site.shape(1)[1];
  const ctc::Plan plan = op.plan(site.node, site.threads.count());
  if (op.with_gradient) kernel.result_strides[1] = kernel.operand_strides[0];
  kernel.scratch_bytes = plan.scratch_bytes();
  kernel.run = [=, frames = frames, threads = site.threads](const Addresses& at) {
    CtcJob job = {frames,
                  {at.in<int64_t>(1), width, at.in<int64_t>(2), at.in<int64_t>(3)},
                  op.zero_infinity,
                  at.results[0],
                  op.with_gradient ? at.results[1] : nullptr};
    job.frames.data = at.operands[0];
    run_ctc_loss(job, plan.loss(), threads, at.scratch);
  };
  return kernel;
}

Kernel search_kernel(const CtcSearch& op, const Site& site) {
  auto [kernel, frames] = over_frames(site, {op.blank});
  const ctc::Plan plan = ctc::choose_plan(
      ctc::InferenceProblem{frames.dtype, frames.batch, frames.time, frames.classes, op.beam_width},
      {site.threads.count()});
  kernel.scratch_bytes = plan.scratch_bytes();
  kernel.run = [=, layout = frames, threads = site.threads,
                hotwords = ctc::Hotwords()](const Addresses& at) {
    ctc::Frames frames = layout;
    frames.data = at.operands[0];
    const auto decode = [&](ctc::BeamSearch& search, int64_t sample) {
      op.decode(search, sample, at.in<int64_t>(1)[sample], frames.time,
                {frames.dtype, at.results[0]}, at.out<int64_t>(1), at.out<int64_t>(2));
    };
    search_each_sample(frames, op.options(), hotwords, plan, threads, at.scratch, decode);
  };
  return kernel;
}

}  // namespace

MaybeKernel ctc_kernel(const Site& site) {
  if (const auto* op = site.node.op.as<CtcLoss>()) return loss_kernel(*op, site);
  if (const auto* op = site.node.op.as<CtcSearch>()) return search_kernel(*op, site);
  return std::nullopt;
}

}  // namespace taut::cpu
