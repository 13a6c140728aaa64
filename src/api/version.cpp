#include "taut/taut.hpp"

namespace taut {

std::string_view version() { return TAUT_VERSION; }

}  // namespace taut
