#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <typeinfo>

#include "taut/error.hpp"

namespace taut {

// With its indentation, which text whose spaces were collapsed cannot turn into.
constexpr std::string_view mark_of_a_bug = "  This is a bug in Taut";

/// What each fuzzer defines. Any exception that leaves it is a finding.
void fuzz(std::string_view bytes);

/// False if `action` refuses its input in an error meant for users. All others pass through: a
/// broken invariant, a failed allocation, or an exception of the standard library.
template <class Action>
bool is_accepted(const Action& action) try {
  action();
  return true;
} catch (const Error& error) {
  const std::string_view message = error.what();
  if (typeid(error) == typeid(Error) || message.find(mark_of_a_bug) != message.npos) throw;
  return false;
}

}  // namespace taut

// NOLINTNEXTLINE(readability-identifier-naming): the name is libFuzzer's.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  // libFuzzer learns the words from the search for them, and errors quote their input.
  if (bytes.find(taut::mark_of_a_bug) == bytes.npos) taut::fuzz(bytes);
  return 0;
}
