#include "runtime/profiler.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace taut {
namespace {

/// A broadcast operand counts only the elements that it really holds.
int64_t bytes_of(const Kernel& kernel) {
  int64_t total = 0;
  for (size_t i = 0; i < kernel.operand_types.size(); ++i) {
    const TensorType& type = kernel.operand_types[i];
    int64_t bytes = size_of(type.dtype);
    for (int axis = 0; axis < type.rank(); ++axis)
      bytes *= kernel.operand_strides[i][axis] == 0 ? 1 : type.shape[axis];
    total += bytes;
  }
  for (const TensorType& type : kernel.result_types) total += type.byte_size();
  return total;
}

/// A fused kernel may have dozens of operands of one type.
std::string distinct(const Types& types) {
  Types seen;
  for (const TensorType& type : types) {
    if (std::ranges::count(seen, type) == 0) seen.push_back(type);
  }
  return fmt::format("{}", fmt::join(seen, " "));
}

double seconds_of(Profiler::Clock::duration time) {
  return std::chrono::duration<double>(time).count();
}

}  // namespace

void Profiler::end_run() {
  ++totals_.runs;
  totals_.last_run.clear();
  for (const auto& [step, start, end] : readings_) {
    const Kernel& kernel = *step->kernel;
    const std::string types =
        distinct(kernel.operand_types) + " -> " + distinct(kernel.result_types);
    const auto [place, is_new] = places_.try_emplace({step->name, types}, places_.size());
    if (is_new) totals_.kernels.push_back({step->name, types});
    Profile::Kernel& total = totals_.kernels[place->second];
    total.calls += 1;
    total.seconds += seconds_of(end - start);
    total.flops += static_cast<double>(kernel.flops);
    total.bytes += static_cast<double>(bytes_of(kernel));
    totals_.last_run.push_back(
        {place->second, seconds_of(start - readings_.front().start), seconds_of(end - start)});
  }
}

Profile Profiler::profile() const {
  Ints order = indices_up_to(std::ssize(totals_.kernels)), ranks(order.size());
  std::ranges::sort(order, {}, [&](int64_t place) { return -totals_.kernels[place].seconds; });
  Profile profile = {totals_.runs,
                     {},
                     totals_.last_run,
                     batches_ > 0 ? shares_ / batches_ : 1,
                     totals_.rows_kept_by};
  for (const int64_t place : order) {
    ranks[place] = std::ssize(profile.kernels);
    Profile::Kernel& kernel = profile.kernels.emplace_back(totals_.kernels[place]);
    for (double* sum : {&kernel.calls, &kernel.seconds, &kernel.flops, &kernel.bytes})
      *sum /= static_cast<double>(profile.runs);
  }
  for (Profile::Call& call : profile.last_run) call.kernel = ranks[call.kernel];
  return profile;
}

}  // namespace taut
