#include "report/page.hpp"

#include "base/atomic_file.hpp"
#include "base/errors.hpp"
#include "report/drawing.hpp"

namespace taut {
namespace {

constexpr std::string_view style = R"(
:root { color-scheme: light dark; --ink: #1c2330; --faint: #667085; --rule: #e4e7ec; --paper: #fff; }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e6e9ef; --faint: #98a2b3; --rule: #313947; --paper: #151a22; }
}
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper);
       max-width: 960px; margin: 28px auto; padding: 0 20px; }
h1 { font-size: 24px; margin: 0 0 16px; overflow-wrap: anywhere; }
h2 { font-size: 17px; margin: 28px 0 2px; }
p { margin: 2px 0 6px; color: var(--faint); }
dl { display: flex; flex-wrap: wrap; gap: 8px 36px; margin: 0; }
dt { color: var(--faint); font-size: 13px; }
dd { margin: 0; font-size: 20px; font-weight: 600; }
table { border-collapse: collapse; width: 100%; font-size: 14px; }
th, td { text-align: left; padding: 3px 14px 3px 0; border-bottom: 1px solid var(--rule); }
td, li { overflow-wrap: anywhere; }
th { color: var(--faint); font-weight: 500; }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
.legend span { margin-right: 12px; white-space: nowrap; font-size: 13px; }
.legend i { display: inline-block; width: 10px; height: 10px; margin-right: 5px; border-radius: 2px; }
svg text { font-size: 12px; fill: var(--faint); }
svg rect { stroke: var(--paper); stroke-width: 0.25; }
svg rect:hover { stroke: var(--ink); stroke-width: 1.5; }
svg polyline { fill: none; stroke-width: 1.5; stroke-linejoin: round; }
.grid { stroke: var(--rule); }
.mark { stroke: var(--ink); stroke-dasharray: 3 3; }
)";

}  // namespace

void report::save_page(const std::string& path, const std::string& title, const Plan& plan,
                       const Training& training) {
  require<InputError>(plan.internals != nullptr, "only a plan that Taut has made has a report");
  const std::string_view kind = training.losses.empty() ? "Memory plan" : "Training report";
  AtomicFile file(path);
  file.append(fmt::format(R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{0}</title>
<style>{1}</style>
<h1>{0}</h1>
)",
                          escaped(fmt::format("{}{}{}", kind, title.empty() ? "" : " for ", title)),
                          style));
  file.append(memory_sections(plan) + training_sections(training) + "</html>\n");
  file.commit();
}

void Plan::save_report(const std::string& path, const std::string& title) const {
  report::save_page(path, title, *this);
}

}  // namespace taut
