#include "taut/profile.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/atomic_file.hpp"
#include "base/row_share.hpp"

namespace taut {
namespace {

using Kernels = std::vector<Profile::Kernel>;

std::string kind_of(const Profile::Kernel& kernel) {
  return kernel.name.substr(0, kernel.name.find(' '));
}

Kernels by_kind(const Kernels& kernels) {
  Kernels kinds;
  for (const Profile::Kernel& kernel : kernels) {
    auto kind = std::ranges::find(kinds, kind_of(kernel), &Profile::Kernel::name);
    if (kind == kinds.end()) kind = kinds.insert(kind, {kind_of(kernel)});
    kind->calls += kernel.calls;
    kind->seconds += kernel.seconds;
    kind->flops += kernel.flops;
    kind->bytes += kernel.bytes;
  }
  std::ranges::sort(kinds, std::greater(), &Profile::Kernel::seconds);
  return kinds;
}

std::string table_of(const Kernels& kernels, std::string_view title, double total, int64_t rows) {
  std::string text = fmt::format("\n{:>9} {:>6} {:>6} {:>8} {:>8} {:>6}  {}\n", "ms", "share",
                                 "calls", "GFLOP/s", "MiB", "GB/s", title);
  for (const auto& [name, types, calls, seconds, flops, bytes] : kernels) {
    if (rows-- == 0) break;
    text += fmt::format(
        "{:9.3f} {:5.1f}% {:6.4g} {:>8} {:8.1f} {:6.1f}  {}{}{}\n", 1e3 * seconds,
        100 * seconds / total, calls, flops > 0 ? fmt::format("{:.1f}", flops / seconds / 1e9) : "",
        bytes / (1 << 20), bytes / seconds / 1e9, name, types.empty() ? "" : ": ", types);
  }
  return text;
}

}  // namespace

double Profile::seconds() const {
  double total = 0;
  for (const Kernel& kernel : kernels) total += kernel.seconds;
  return total;
}

void Profile::save_trace(const std::string& path) const {
  using Json = nlohmann::json;
  Json events = Json::array();
  for (const Call& call : last_run) {
    const Kernel& kernel = kernels.at(call.kernel);
    const Json details = {{"types", kernel.types},
                          {"flops", kernel.flops / kernel.calls},
                          {"bytes", kernel.bytes / kernel.calls}};
    events.push_back({{"name", kernel.name},
                      {"cat", kind_of(kernel)},
                      {"ph", "X"},
                      {"pid", 1},
                      {"tid", 1},
                      {"ts", 1e6 * call.start},
                      {"dur", 1e6 * call.seconds},
                      {"args", details}});
  }
  AtomicFile file(path);
  // The names in a model need not be valid UTF-8.
  file.append(Json({{"traceEvents", events}}).dump(-1, ' ', false, Json::error_handler_t::replace));
  file.commit();
}

std::string to_string(const Profile& profile, int64_t most_rows) {
  const double total = profile.seconds();
  const std::string rows = describe_rows(profile.row_share, profile.rows_kept_by);
  return fmt::format("{:.3f} ms in kernels, as the mean of {} run(s)\n", 1e3 * total,
                     profile.runs) +
         (rows.empty() ? "" : rows + "\n") +
         table_of(by_kind(profile.kernels), "kind", total, most_rows) +
         table_of(profile.kernels, "kernel", total, most_rows);
}

}  // namespace taut
