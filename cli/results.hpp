#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "taut/collector.hpp"
#include "taut/data.hpp"

namespace taut::cli {

/// The steps' results. Those of one name but different shapes, as from a short last batch, cannot
/// make one array. So the second shape of "x" is written as "x.2", and so on.
class Results {
 public:
  explicit Results(std::map<std::string, Keep> keep) : keep_(std::move(keep)) {}

  void add(const Tensors& step) {
    for (const auto& [name, value] : step) {
      std::vector<Series>& all = series_[name];
      const bool takes_any = keep_.contains(name) && keep_.at(name).kind == Keep::Kind::final;
      auto own = takes_any ? all.begin() : std::ranges::find(all, value.shape(), &Series::shape);
      if (own == all.end()) own = all.insert(own, {value.shape(), Collector(keep_)});
      own->collector.add({{name, value}});
    }
  }

  /// A run that made no step leaves the file as it is.
  void save(const std::string& path) const {
    Tensors arrays;
    for (const auto& [name, all] : series_) {
      for (size_t i = 0; i < all.size(); ++i)
        arrays[i == 0 ? name : fmt::format("{}.{}", name, i + 1)] =
            all[i].collector.results()[name];
    }
    if (!arrays.empty()) save_tensors(path, arrays);
  }

 private:
  struct Series {
    Shape shape;
    Collector collector;
  };

  std::map<std::string, Keep> keep_;
  std::map<std::string, std::vector<Series>> series_;
};

}  // namespace taut::cli
