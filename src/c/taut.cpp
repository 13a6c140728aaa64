#include "taut/taut.hpp"
