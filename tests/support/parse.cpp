#include <algorithm>
#include <unordered_map>

#include "ir/text.hpp"
#include "support/primitives.hpp"
#include "support/scanner.hpp"

namespace taut {
namespace {

constexpr int max_nesting = 64;

/// Reads one graph; each region gets a parser, and so a scope, of its own.
class Parser {
 public:
  Parser(Scanner& scanner, std::span<const Op> primitives, int depth)
      : scan_(scanner), primitives_(primitives), depth_(depth) {}

  Graph parse() && {
    require(depth_ <= max_nesting, "regions are nested more than {} deep", max_nesting);
    require(scan_.accept("graph"), "expected \"graph\"");
    if (scan_.peek() == '"') graph_.name = scan_.quoted();
    bracketed('(', ')', [&] { input(); });
    scan_.expect('{');
    while (!scan_.accept("return")) statement();
    if (scan_.peek() == '%') {
      list([&] {
        const Value result = value();
        graph_.outputs.push_back({scan_.accept("as") ? scan_.quoted() : "", result});
      });
    }
    scan_.expect('}');
    return std::move(graph_);
  }

 private:
  void list(const std::function<void()>& item) {
    do {
      item();
    } while (scan_.accept(','));
  }

  void bracketed(char open, char close, const std::function<void()>& item) {
    scan_.expect(open);
    if (scan_.peek() != close) list(item);
    scan_.expect(close);
  }

  std::string name() {
    scan_.expect('%');
    return scan_.peek() == '"' ? scan_.quoted() : std::string(scan_.word());
  }

  Value value() {
    const std::string wanted = name();
    require(values_.contains(wanted), "%{} is not defined", wanted);
    return values_.at(wanted);
  }

  void define(const std::string& name, Value value) {
    require(values_.emplace(name, value).second, "%{} is defined twice", name);
    value.suggest_name(name);
  }

  TensorType type() {
    TensorType type;
    read(type.dtype);
    read(type.shape);
    return type;
  }

  void input() {
    Role role = Role::data;
    for (size_t i = 0; i < role_names.size(); ++i) {
      if (scan_.accept(role_names[i])) role = static_cast<Role>(i);
    }
    const std::string input_name = name();
    scan_.expect(':');
    define(input_name, graph_.add_input(input_name, type(), role));
  }

  void statement() {
    if (scan_.accept("gate")) return list([&] { graph_.gates.push_back(value()); });
    if (!scan_.accept("update")) return node();
    const Value state = value();
    scan_.expect('=');
    graph_.updates.push_back({state, value()});
  }

  void node() {
    std::vector<std::string> names;
    list([&] { names.push_back(name()); });
    scan_.expect('=');
    const std::string_view op_name = scan_.word();
    const auto primitive = std::find_if(primitives_.begin(), primitives_.end(),
                                        [&](const Op& op) { return op.name() == op_name; });
    require(primitive != primitives_.end(), "there is no primitive \"{}\"", op_name);

    Values operands;
    if (scan_.peek() == '%') list([&] { operands.push_back(value()); });
    const Op op = primitive->edited([&](const Fields& fields) {
      while (!scan_.accept(':')) attribute(op_name, fields);
    });
    Types stated;
    list([&] { stated.push_back(type()); });

    Node& node = graph_.add(op, operands);
    require(names.size() == node.types.size() && stated.size() == node.types.size(),
            "{} has {} results", op_name, node.types.size());
    for (size_t i = 0; i < names.size(); ++i) {
      require(stated[i] == node.types[i], "%{} is {}, not {}", names[i], node.types[i], stated[i]);
      define(names[i], node.result(i));
    }
  }

  void attribute(std::string_view op_name, const Fields& fields) {
    const std::string_view key = scan_.word();
    const auto field = std::find_if(fields.begin(), fields.end(),
                                    [&](const Field& candidate) { return candidate.name == key; });
    require(field != fields.end(), "{} has no attribute \"{}\"", op_name, key);
    scan_.expect('=');
    std::visit([&](auto* target) { read(*target); }, field->value);
  }

  template <class Number>
  void read(Number& target) {
    target = scan_.number<Number>();
  }
  void read(std::string& target) { target = scan_.quoted(); }

  void read(bool& target) {
    target = scan_.accept("true");
    require(target || scan_.accept("false"), "expected true or false");
  }

  void read(Ints& target) {
    target.clear();
    bracketed('[', ']', [&] { target.push_back(scan_.number<int64_t>()); });
  }

  void read(DType& target) {
    const std::string_view word = scan_.word();
    const std::optional<DType> dtype = dtype_named(word);
    if (!dtype) fail("\"{}\" is not an element type", word);
    target = *dtype;
  }

  void read(Tensor& target) {
    const TensorType stated = type();
    const int64_t size = stated.size();
    require(size <= scan_.characters_left(), "{} needs {} elements", stated, size);
    target = Tensor(stated.dtype, stated.shape);
    const MutableElements elements(target);
    int64_t count = 0;
    bracketed('{', '}', [&] {
      require(count < size, "{} has only {} elements", stated, size);
      if (stated.dtype == DType::f32) return elements.set_real(count++, scan_.number<float>());
      if (is_float(stated.dtype)) return elements.set_real(count++, scan_.number<double>());
      elements.set_integer(count++, scan_.number<int64_t>());
    });
    require(count == size, "{} needs {} elements", stated, size);
  }

  void read(Region& target) {
    target = std::make_shared<Graph>(Parser(scan_, primitives_, depth_ + 1).parse());
  }

  Scanner& scan_;
  std::span<const Op> primitives_;
  int depth_;
  Graph graph_;
  std::unordered_map<std::string, Value> values_;
};

}  // namespace

Graph parse(std::string_view text, std::span<const Op> primitives) {
  Scanner scanner(text);
  try {
    Graph graph = Parser(scanner, primitives, 0).parse();
    require(!scanner.peek(), "there is more text after the graph");
    return graph;
  } catch (const Error& error) {
    fail("line {}: {}", scanner.line(), error.what());
  }
}

}  // namespace taut
