#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "taut/collector.hpp"
#include "taut/data.hpp"
#include "taut/scratch.hpp"

namespace taut::cli {

/// The steps' results. Those of one name but different shapes, as from a short last batch, cannot
/// make one array. So the second shape of "x" is written as "x.2", and so on.
class Results {
 public:
  explicit Results(std::map<std::string, Keep> keep) : keep_(std::move(keep)) {}

  void add(const Tensors& step) {
    for (const auto& [name, value] : step) {
      std::vector<Series>& all = series_[name];
      const Keep rule = keep_.contains(name) ? keep_.at(name) : Keep();
      const bool takes_any = rule.kind == Keep::Kind::final;
      auto own = takes_any ? all.begin() : std::ranges::find(all, value.shape(), &Series::shape);
      if (own == all.end())
        own = all.insert(own, {value.dtype(), value.shape(), rule, Collector(keep_)});
      if (!own->grows()) {
        own->collector.add({{name, value}});
      } else if (++own->steps % own->period() == 0) {
        own->rows.append(value);
      }
    }
  }

  /// A run that made no step leaves the file as it is.
  void save(const std::string& path) && {
    Tensors arrays;
    for (auto& [name, all] : series_) {
      for (size_t i = 0; i < all.size(); ++i)
        arrays[i == 0 ? name : fmt::format("{}.{}", name, i + 1)] = std::move(all[i]).result(name);
    }
    if (!arrays.empty()) save_tensors(path, arrays);
  }

 private:
  struct Series {
    /// Values that pile up from step to step go to `rows`, and the others to the collector.
    bool grows() const { return rule.kind == Keep::Kind::all || rule.kind == Keep::Kind::every; }
    int64_t period() const { return rule.kind == Keep::Kind::every ? rule.n : 1; }
    Tensor result(const std::string& name) && {
      if (!grows()) return collector.results()[name];
      shape.insert(shape.begin(), steps / period());
      return std::move(rows).to_tensor(dtype, shape);
    }

    DType dtype;
    Shape shape;
    Keep rule;
    Collector collector;
    Scratch rows;
    int64_t steps = 0;
  };

  std::map<std::string, Keep> keep_;
  std::map<std::string, std::vector<Series>> series_;
};

}  // namespace taut::cli
