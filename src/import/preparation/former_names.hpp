#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace taut {

/// The names that weights had before an exporter renamed them, such as "fc.weight" for
/// "onnx::MatMul_7". A user's glob is written for the original, so it must find them too.
class FormerNames {
 public:
  void add(const std::string& weight, const std::string& former) { names_.emplace(former, weight); }

  /// Does what `matching` in base/globs.hpp does, but a weight also matches by a former name.
  std::set<std::string> matching(const std::vector<std::string>& globs,
                                 const std::vector<std::string>& weights, std::string_view option,
                                 std::string_view what) const;

 private:
  /// From a former name to the weights that were made from it.
  std::multimap<std::string, std::string> names_;
};

}  // namespace taut
