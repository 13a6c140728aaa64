#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <string_view>

#include "taut/error.hpp"

namespace taut {

/// Whether `action` throws an E whose message holds each of `fragments`.
template <class E, class Action>
testing::AssertionResult throws(Action&& action,
                                std::initializer_list<std::string_view> fragments) {
  try {
    action();
  } catch (const E& error) {
    for (const std::string_view fragment : fragments) {
      if (std::string_view(error.what()).find(fragment) != std::string_view::npos) continue;
      return testing::AssertionFailure() << "the message lacks <" << fragment << ">:\n"
                                         << error.what();
    }
    return testing::AssertionSuccess();
  } catch (const std::exception& error) {
    return testing::AssertionFailure() << "the error has another class:\n" << error.what();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace taut

/// EXPECT_ERROR(InputError, data.rows(indices), "sample 7", "5 samples");
#define EXPECT_ERROR(ErrorClass, expression, ...) \
  EXPECT_TRUE(::taut::throws<ErrorClass>([&] { static_cast<void>(expression); }, {__VA_ARGS__}))
