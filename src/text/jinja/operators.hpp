#pragma once

// What Jinja's operators do with values. That is what Python's do, within 64 bits.

#include <cstdint>
#include <string_view>

#include "text/value.hpp"

namespace taut::text::jinja {

bool is_true(const Value& value);
/// Takes "+", "-", "*", "/", "//", "%", "**" or "~".
Value calculate(std::string_view symbol, const Value& a, const Value& b);
/// Takes "==", "!=", "<", "<=", ">", ">=", "in" or "not in".
bool compare(std::string_view symbol, const Value& a, const Value& b);
/// Returns the items in the order of their keys. Those with equal keys keep their order.
Value::Items sorted_by(const Value::Items& items, const Value::Items& keys, bool is_descending);

/// Returns what a loop goes over: the items, a dict's keys or a string's characters.
Value items_of(const Value& value);
int64_t length_of(const Value& value);

/// In Jinja, `a.b` and `a["b"]` each fall back on the other, and then give an undefined value.
Value attribute_of(const Value& object, std::string_view name);
Value item_of(const Value& object, const Value& key);
Value slice_of(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace taut::text::jinja
