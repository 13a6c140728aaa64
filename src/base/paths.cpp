#include "base/paths.hpp"

#include <filesystem>

namespace taut {

bool is_same_file(const std::string& a, const std::string& b) {
  const auto resolved = [](const std::string& path) {
    std::error_code unreachable;
    const std::filesystem::path whole = std::filesystem::absolute(path, unreachable);
    const std::filesystem::path real = std::filesystem::weakly_canonical(whole, unreachable);
    return unreachable ? whole : real;
  };
  return resolved(a) == resolved(b);
}

}  // namespace taut
