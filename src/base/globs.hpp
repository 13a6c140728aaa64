#pragma once

#include <fnmatch.h>

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/errors.hpp"

namespace taut {

inline bool matches(const std::string& glob, const std::string& name) {
  return name == glob || fnmatch(glob.c_str(), name.c_str(), FNM_NOESCAPE) == 0;
}

/// Returns the candidates that any glob matches. A glob that matches none is almost surely a
/// mistake, so it throws an InputError that names the option and calls the candidates `what`.
inline std::set<std::string> matching(const std::vector<std::string>& globs,
                                      const std::vector<std::string>& candidates,
                                      std::string_view option, std::string_view what) {
  std::set<std::string> chosen;
  for (const std::string& glob : globs) {
    bool found = false;
    for (const std::string& name : candidates) {
      if (!matches(glob, name)) continue;
      chosen.insert(name);
      found = true;
    }
    require<InputError>(found, "{}: \"{}\" matches none of the {}, which are {}", option, glob,
                        what, quoted_list(candidates));
  }
  return chosen;
}

}  // namespace taut
