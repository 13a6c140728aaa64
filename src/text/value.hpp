#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace taut::text {

/// A value of JSON or of a chat template. Copies share their contents, which never change. An
/// accessor throws an InputError if the value is of another kind.
class Value {
 public:
  enum class Kind : uint8_t {
    /// Its text is the name that was looked for.
    undefined,
    none,
    boolean,
    integer,
    real,
    string,
    list,
    tuple,
    /// What a filter such as `map` gives. Unlike a list, it is true even when it is empty.
    iterator,
    dict,
    /// The one kind that changes. The interpreter owns its entries, so a cycle leaks nothing.
    name_space,
    /// A template's `loop`: the items, and the index of the current one.
    loop,
    /// A function or a method that is built in. Its text is its name.
    builtin,
    /// The macro's definition, and the number of the scope that holds it.
    macro,
  };
  using Items = std::vector<Value>;
  using Entries = std::vector<std::pair<Value, Value>>;

  Value() = default;
  Value(const Value&);
  Value(Value&&) noexcept = default;
  Value& operator=(const Value&);
  Value& operator=(Value&&) noexcept;
  ~Value();

  static Value undefined(std::string_view name);
  static Value none();
  static Value boolean(bool value);
  static Value integer(int64_t value);
  static Value real(double value);
  static Value string(std::string_view text);
  static Value list(Items items, Kind kind = Kind::list);
  static Value dict(Entries entries);
  static Value name_space(Entries& entries);
  static Value loop(const Value& list, int64_t index);
  static Value builtin(std::string_view name);
  static Value macro(const void* definition, int64_t scope);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_null() const { return kind_ <= Kind::none; }
  bool is_whole() const { return is(Kind::boolean) || is(Kind::integer); }
  bool is_number() const { return is_whole() || is(Kind::real); }
  bool has_items() const { return Kind::list <= kind_ && kind_ <= Kind::iterator; }

  int64_t whole() const;
  double number() const;
  const std::string& text() const;
  /// Returns the items of a list, a tuple, an iterator or a loop.
  const Items& items() const;
  /// Returns the entries of a dict or a namespace.
  const Entries& entries() const;
  Entries& namespace_entries() const;
  /// Returns the name of a built-in function, or of what is undefined.
  std::string_view name() const;
  /// Returns the index of a loop, or the scope of a macro.
  int64_t index() const { return bits_; }
  const void* definition() const { return contents_.get(); }

  /// Returns the value under the key, which is undefined if this is no dict or lacks the key.
  Value operator[](std::string_view key) const;

  /// Returns such words as "a string", for messages.
  std::string description() const;
  /// Throws an InputError which says that `needed` was needed in its place.
  [[noreturn]] void reject(std::string_view needed) const;

 private:
  Value(Kind kind, int64_t bits, std::shared_ptr<const void> contents = nullptr, int nesting = 0);

  Kind kind_ = Kind::undefined;
  /// It is bounded, since values are compared, printed and destroyed by recursion.
  uint8_t nesting_ = 0;
  int64_t bits_ = 0;
  std::shared_ptr<const void> contents_;
};

/// Compares as Python does, so 1 equals 1.0 and the order of a dict's entries does not matter.
bool operator==(const Value& a, const Value& b);

/// Returns null if the key is missing.
const Value* find_entry(const Value::Entries& entries, const Value& key);
/// Replaces the key's value, or else adds an entry at the end.
void set_entry(Value::Entries& entries, const Value& key, const Value& value);

}  // namespace taut::text
