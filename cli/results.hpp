#pragma once

#include <fmt/core.h>

#include <map>
#include <set>
#include <string>
#include <utility>

#include "taut/collector.hpp"
#include "taut/data.hpp"
#include "taut/error.hpp"

namespace taut::cli {

/// The steps' results. One that does not fit those before it must not end the training.
class Results {
 public:
  Results(std::map<std::string, Keep> keep, WarningHandler warn)
      : keep_(std::move(keep)), warn_(std::move(warn)) {}

  void add(const Tensors& step) {
    for (const auto& [name, value] : step) {
      try {
        collectors_.try_emplace(name, keep_).first->second.add({{name, value}});
      } catch (const InputError&) {
        if (!misfits_.insert(name).second) continue;
        warn_(fmt::format(R"(steps in which "{}" has another shape are left out of its results)",
                          name));
      }
    }
  }

  /// A run that made no step leaves the file as it is.
  void save(const std::string& path) const {
    Tensors all;
    for (const auto& entry : collectors_) all.merge(entry.second.results());
    if (!all.empty()) save_tensors(path, all);
  }

 private:
  std::map<std::string, Keep> keep_;
  WarningHandler warn_;
  std::map<std::string, Collector> collectors_;
  std::set<std::string> misfits_;
};

}  // namespace taut::cli
