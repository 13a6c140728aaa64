#include "text/value.hpp"

#include <algorithm>
#include <bit>

#include "base/errors.hpp"
#include "text/steps.hpp"

namespace taut::text {
namespace {

std::shared_ptr<const void> shared_text(std::string_view text) {
  spend_on_text(text);
  return std::make_shared<std::string>(text);
}

std::shared_ptr<const void> unowned(const void* pointer) {
  return {std::shared_ptr<const void>(), pointer};
}

}  // namespace

Value::Value(Kind kind, int64_t bits, std::shared_ptr<const void> contents, int nesting)
    : kind_(kind), nesting_(nesting), bits_(bits), contents_(std::move(contents)) {
  require<UnsupportedError>(nesting <= max_value_nesting,
                            "lists and objects lie more than {} deep within each other",
                            max_value_nesting);
}

// These are defined here because inlining them everywhere would double the time to compile.
Value::Value(const Value&) = default;
Value& Value::operator=(const Value&) = default;
Value& Value::operator=(Value&&) noexcept = default;
Value::~Value() = default;

Value Value::undefined(std::string_view name) { return {Kind::undefined, 0, shared_text(name)}; }
Value Value::none() { return {Kind::none, 0}; }
Value Value::boolean(bool value) { return {Kind::boolean, value}; }
Value Value::integer(int64_t value) { return {Kind::integer, value}; }
Value Value::real(double value) { return {Kind::real, std::bit_cast<int64_t>(value)}; }
Value Value::string(std::string_view text) { return {Kind::string, 0, shared_text(text)}; }
Value Value::name_space(Entries& entries) { return {Kind::name_space, 0, unowned(&entries)}; }
Value Value::builtin(std::string_view name) { return {Kind::builtin, 0, shared_text(name)}; }

Value Value::macro(const void* definition, int64_t scope) {
  return {Kind::macro, scope, unowned(definition)};
}

Value Value::loop(const Value& list, int64_t index) {
  return {Kind::loop, index, list.contents_, list.nesting_};
}

Value Value::list(Items items, Kind kind) {
  spend_steps(items.size());
  uint8_t nesting = 0;
  for (const Value& item : items) nesting = std::max(nesting, item.nesting_);
  return {kind, 0, std::make_shared<Items>(std::move(items)), nesting + 1};
}

Value Value::dict(Entries entries) {
  spend_steps(2 * entries.size());
  uint8_t nesting = 0;
  for (const auto& [key, value] : entries)
    nesting = std::max({nesting, key.nesting_, value.nesting_});
  return {Kind::dict, 0, std::make_shared<Entries>(std::move(entries)), nesting + 1};
}

int64_t Value::whole() const {
  if (!is_whole()) reject("a whole number");
  return bits_;
}

double Value::number() const {
  if (!is_number()) reject("a number");
  return is(Kind::real) ? std::bit_cast<double>(bits_) : static_cast<double>(bits_);
}

const std::string& Value::text() const {
  if (!is(Kind::string)) reject("a string");
  return *static_cast<const std::string*>(contents_.get());
}

const Value::Items& Value::items() const {
  if (!has_items() && !is(Kind::loop)) reject("a list");
  return *static_cast<const Items*>(contents_.get());
}

const Value::Entries& Value::entries() const {
  if (!is(Kind::dict) && !is(Kind::name_space)) reject("a dict");
  return *static_cast<const Entries*>(contents_.get());
}

Value::Entries& Value::namespace_entries() const {
  if (!is(Kind::name_space)) reject("a namespace");
  return const_cast<Entries&>(entries());
}

std::string_view Value::name() const {
  if (!contents_ || (!is(Kind::undefined) && !is(Kind::builtin))) return "";
  return *static_cast<const std::string*>(contents_.get());
}

Value Value::operator[](std::string_view key) const {
  if (!is(Kind::dict) && !is(Kind::name_space)) return undefined(key);
  const Entries& all = entries();
  spend_steps(all.size() * (1 + key.size() / bytes_per_step) / 4);
  // Of a key that JSON repeats, the last one counts.
  for (auto entry = all.rbegin(); entry != all.rend(); ++entry)
    if (entry->first.is(Kind::string) && entry->first.text() == key) return entry->second;
  return undefined(key);
}

std::string Value::description() const {
  if (is(Kind::undefined) && !name().empty()) return fmt::format("the undefined \"{}\"", name());
  constexpr std::string_view descriptions[] = {
      "an undefined value", "none",   "a boolean",  "a whole number", "a real number",
      "a string",           "a list", "a tuple",    "an iterator",    "a dict",
      "a namespace",        "a loop", "a function", "a macro"};
  return std::string(descriptions[static_cast<int>(kind_)]);
}

void Value::reject(std::string_view needed) const {
  fail<InputError>("{} is needed in place of {}", needed, description());
}

bool operator==(const Value& a, const Value& b) {
  using enum Value::Kind;
  spend_steps(1);
  if (a.is_whole() && b.is_whole()) return a.whole() == b.whole();
  if (a.is_number() && b.is_number()) return a.number() == b.number();
  if (a.kind() != b.kind()) return false;
  if (a.is_null()) return true;
  if (a.has_items()) return a.items() == b.items();
  if (a.is(string)) {
    if (a.text().size() != b.text().size()) return false;
    spend_steps(a.text().size() / bytes_per_step);
    return a.text() == b.text();
  }
  if (!a.is(dict)) return a.definition() == b.definition();
  return a.entries().size() == b.entries().size() &&
         std::ranges::all_of(a.entries(), [&](const auto& entry) {
           const Value* other = find_entry(b.entries(), entry.first);
           return other && *other == entry.second;
         });
}

const Value* find_entry(const Value::Entries& entries, const Value& key) {
  for (auto entry = entries.rbegin(); entry != entries.rend(); ++entry)
    if (entry->first == key) return &entry->second;
  return nullptr;
}

void set_entry(Value::Entries& entries, const Value& key, const Value& value) {
  if (const Value* old = find_entry(entries, key)) {
    *const_cast<Value*>(old) = value;
  } else {
    entries.emplace_back(key, value);
  }
}

}  // namespace taut::text
