#include "text/json.hpp"

#include <fstream>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/errors.hpp"
#include "base/file.hpp"
#include "text/limits.hpp"
#include "text/unicode.hpp"

namespace taut::text {
namespace {

/// Receives the events of nlohmann's parser.
class ValueBuilder {
 public:
  explicit ValueBuilder(const JsonFilter& take) : take_(take) {}

  /// Returns false if the JSON is bad.
  bool parse(std::istream& stream) { return nlohmann::json::sax_parse(stream, this); }
  const Value& result() const { return result_; }
  const std::string& fault() const { return fault_; }

  bool null() { return add(Value::none()); }
  bool boolean(bool value) { return add(Value::boolean(value)); }
  bool number_integer(int64_t value) { return add(Value::integer(value)); }
  bool number_unsigned(uint64_t value) {
    return add(value > INT64_MAX ? Value::real(value) : Value::integer(value));
  }
  bool number_float(double value, const std::string&) { return add(Value::real(value)); }
  bool string(const std::string& text) { return add(Value::string(text)); }
  bool binary(const nlohmann::json::binary_t&) { return false; }
  bool start_array(size_t) { return open(false); }
  bool start_object(size_t) { return open(true); }
  bool end_array() { return close(); }
  bool end_object() { return close(); }
  bool key(const std::string& key) {
    open_.back().key = key;
    return true;
  }
  bool parse_error(size_t, const std::string&, const std::exception& error) {
    // The message begins with the library's code for it, and may end with a very long token.
    const std::string_view message = error.what();
    fault_ = repaired_utf8(message.substr(message.find("] ") + 2, 200));
    return false;
  }

 private:
  struct Container {
    bool is_object;
    std::string path;
    int64_t values_before;
    std::string key;
    Value::Items items;
    Value::Entries entries;
  };

  bool open(bool is_object) {
    require<UnsupportedError>(std::ssize(open_) < max_value_nesting,
                              "lists and objects lie more than {} deep within each other",
                              max_value_nesting);
    std::string path;
    // No table lies deeper, and naming each entry of a table would be slow.
    if (open_.size() == 1) path = open_[0].key;
    if (open_.size() == 2) path = open_[1].path + "." + open_[1].key;
    open_.push_back({is_object, std::move(path), values_});
    return true;
  }

  bool close() {
    Container last = std::move(open_.back());
    open_.pop_back();
    return add(
        last.is_object ? Value::dict(std::move(last.entries)) : Value::list(std::move(last.items)),
        values_ - last.values_before);
  }

  bool add(Value value, int64_t values_within = 0) {
    if (open_.empty()) {
      result_ = std::move(value);
      return true;
    }
    Container& parent = open_.back();
    if (take_ && take_(parent.path, parent.key, value)) {
      values_ -= values_within;
      return true;
    }
    require<UnsupportedError>(++values_ <= max_json_values, "the JSON holds more than {} values",
                              max_json_values);
    if (parent.is_object) {
      parent.entries.emplace_back(Value::string(parent.key), std::move(value));
    } else {
      parent.items.push_back(std::move(value));
    }
    return true;
  }

  const JsonFilter& take_;
  std::vector<Container> open_;
  int64_t values_ = 0;
  Value result_;
  std::string fault_;
};

}  // namespace

Value read_json_file(const std::string& path, const JsonFilter& take) {
  require<UnsupportedError>(File::open(path).size() <= max_json_file_bytes,
                            "the file is larger than {} MiB", max_json_file_bytes >> 20);
  std::ifstream stream(path, std::ios::binary);
  ValueBuilder builder(take);
  if (!builder.parse(stream)) fail("it is not valid JSON: {}", builder.fault());
  require(builder.result().is(Value::Kind::dict), "it must hold an object, but holds {}",
          builder.result().description());
  return builder.result();
}

Value parse_json(std::string_view text, std::string_view what) {
  require_utf8(text, what);
  std::istringstream stream{std::string(text)};
  const JsonFilter take_nothing;
  ValueBuilder builder(take_nothing);
  if (!builder.parse(stream)) fail<InputError>("{} is not valid JSON: {}", what, builder.fault());
  return builder.result();
}

}  // namespace taut::text
