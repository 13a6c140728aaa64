// A parser by recursive descent. The functions for expressions stand in order of precedence.

#include <algorithm>
#include <charconv>

#include "base/errors.hpp"
#include "text/jinja/lexer.hpp"
#include "text/jinja/syntax.hpp"
#include "text/limits.hpp"
#include "text/unicode.hpp"

namespace taut::text::jinja {
namespace {

using Kind = Node::Kind;
using Words = std::initializer_list<std::string_view>;

class Parser {
 public:
  explicit Parser(std::string_view source) : lexemes_(lex(source)) {}

  /// Reads statements up to a tag that begins with one of `ends`, and stops before that word.
  Node block(Words ends) {
    const Nesting nesting(*this);
    Node all = make(Kind::block);
    while (true) {
      if (is(Lexeme::Kind::text)) {
        add(all, make(Kind::output, "", literal(Value::string(take()))));
      } else if (accept(Lexeme::Kind::open_output)) {
        add(all, make(Kind::output, "", tuple_of(&Parser::conditional)));
        close_tag();
      } else if (accept(Lexeme::Kind::open_statement)) {
        if (is_any(ends)) return all;
        add(all, statement());
        close_tag();
      } else {
        if (ends.size() > 0) reject(fmt::format("\"{}\"", *std::rbegin(ends)));
        return all;
      }
    }
  }

 private:
  /// Counts one level of recursion for as long as it lives.
  struct Nesting {
    explicit Nesting(Parser& parser) : depth(parser.depth_) {
      require<UnsupportedError>(++depth <= max_template_nesting,
                                "line {}: tags and brackets lie more than {} deep",
                                parser.next().line, max_template_nesting);
    }
    ~Nesting() { --depth; }
    int& depth;
  };

  const Lexeme& next() const { return lexemes_[at_]; }
  bool is(Lexeme::Kind kind) const { return next().kind == kind; }
  bool is(std::string_view word) const {
    return (is(Lexeme::Kind::name) || is(Lexeme::Kind::symbol)) && next().text == word;
  }
  bool is_any(Words words) const {
    return std::ranges::any_of(words, [&](std::string_view word) { return is(word); });
  }
  const std::string& take() { return lexemes_[at_++].text; }
  template <class Wanted>
  bool accept(Wanted wanted) {
    if (!is(wanted)) return false;
    ++at_;
    return true;
  }

  [[noreturn]] void reject(std::string_view needed) const {
    std::string found = fmt::format("\"{}\"", next().text);
    if (is(Lexeme::Kind::close)) found = "the end of the tag";
    if (is(Lexeme::Kind::end_of_template)) found = "the end of the template";
    fail("line {}: {} is needed in place of {}", next().line, needed, found);
  }
  [[noreturn]] void refuse(std::string_view feature) const {
    fail<UnsupportedError>("line {}: Taut does not implement {}", next().line, feature);
  }
  void expect(std::string_view word) {
    if (!accept(word)) reject(fmt::format("\"{}\"", word));
  }
  void close_tag() {
    if (!accept(Lexeme::Kind::close)) reject("the end of the tag");
  }
  const std::string& name() {
    if (!is(Lexeme::Kind::name)) reject("a name");
    return take();
  }

  /// A chain such as a + b + c grows tall without any recursion here, so the height is checked too.
  void add(Node& parent, Node&& child) const {
    parent.height = std::max(parent.height, child.height + 1);
    require<UnsupportedError>(parent.height <= max_template_depth,
                              "line {}: tags and operators lie more than {} deep", next().line,
                              max_template_depth);
    parent.children.push_back(std::move(child));
  }
  template <class... Children>
  Node make(Kind kind, std::string_view name = "", Children... children) const {
    Node node = {.kind = kind, .line = next().line, .name = std::string(name)};
    (add(node, std::move(children)), ...);
    return node;
  }
  Node literal(Value value) const { return {.line = next().line, .value = std::move(value)}; }

  Node statement() {
    if (accept("if")) return branches();
    if (accept("for")) return loop();
    if (accept("set")) return assignment();
    if (accept("macro")) return macro();
    if (accept("generation")) return make(Kind::generation, "", isolated_body("endgeneration"));
    if (accept("filter")) return make(Kind::output, "", filtered_body("endfilter", true));
    if (is_any({"break", "continue"})) {
      require(open_loops_ > 0, "line {}: \"{}\" is outside a loop", next().line, next().text);
      return make(take() == "break" ? Kind::break_loop : Kind::continue_loop);
    }
    if (!is(Lexeme::Kind::name) || is_any({"else", "elif"}) || next().text.starts_with("end"))
      reject("the start of a statement");
    refuse(fmt::format("the tag \"{}\"", next().text));
  }

  Node body(Words ends) {
    accept(":");
    close_tag();
    return block(ends);
  }

  /// Reads a body through its last word. A "break" in it cannot leave it.
  Node isolated_body(std::string_view end) {
    const int open_loops = std::exchange(open_loops_, 0);
    Node statements = body({end});
    open_loops_ = open_loops;
    take();
    return statements;
  }

  /// Reads the filters that the opening tag lists, and the body whose output they are applied to.
  Node filtered_body(std::string_view end, bool needs_filter) {
    Node all = make(Kind::capture);
    if (needs_filter) all = filter(std::move(all));
    while (accept("|")) all = filter(std::move(all));
    Node* capture = &all;
    while (capture->kind != Kind::capture) capture = &capture->children[0];
    add(*capture, isolated_body(end));
    all.height += capture == &all ? 0 : capture->height;
    return all;
  }

  Node branches() {
    Node all = make(Kind::branches);
    do {
      add(all, tuple_of(&Parser::disjunction));
      add(all, body({"elif", "else", "endif"}));
    } while (accept("elif"));
    if (accept("else")) {
      add(all, literal(Value::boolean(true)));
      add(all, body({"endif"}));
    }
    take();
    return all;
  }

  Node loop() {
    Node node = make(Kind::loop, "", tuple_of(&Parser::target));
    expect("in");
    add(node, tuple_of(&Parser::disjunction));
    add(node, accept("if") ? conditional() : literal(Value::boolean(true)));
    if (is("recursive")) refuse("recursive loops");
    ++open_loops_;
    add(node, body({"else", "endfor"}));
    --open_loops_;
    add(node, accept("else") ? body({"endfor"}) : make(Kind::block));
    take();
    return node;
  }

  Node assignment() {
    Node node = make(Kind::assignment, "", tuple_of(&Parser::target));
    add(node, accept("=") ? tuple_of(&Parser::conditional) : filtered_body("endset", false));
    return node;
  }

  Node target() {
    const Nesting nesting(*this);
    if (accept("(")) {
      Node names = tuple_of(&Parser::target);
      expect(")");
      return names;
    }
    Node variable = make(Kind::variable, name());
    if (!accept(".")) return variable;
    return make(Kind::attribute, name(), std::move(variable));
  }

  Node macro() {
    Node node = make(Kind::macro, name(), Node());
    expect("(");
    while (has_another(")", node.children.size() > 1)) {
      const std::string& parameter = name();
      add(node, make(Kind::keyword, parameter,
                     accept("=") ? conditional() : literal(Value::undefined(parameter))));
    }
    node.children[0] = isolated_body("endmacro");
    node.height = std::max(node.height, node.children[0].height + 1);
    return node;
  }

  /// Passes the comma before a further item, or else the closing bracket.
  bool has_another(std::string_view bracket, bool follows_item) {
    if (follows_item && !is(bracket)) expect(",");
    return !accept(bracket);
  }

  /// Reads one item, or a tuple of several with commas between them.
  Node tuple_of(Node (Parser::*item)()) {
    Node first = (this->*item)();
    if (!is(",")) return first;
    Node all = make(Kind::tuple, "", std::move(first));
    while (accept(",") && !is(")") && !is(Lexeme::Kind::close)) add(all, (this->*item)());
    return all;
  }

  Node conditional() {
    const Nesting nesting(*this);
    Node value = disjunction();
    while (accept("if")) {
      value = make(Kind::conditional, "", disjunction(), std::move(value));
      add(value, accept("else") ? conditional() : literal(Value()));
    }
    return value;
  }

  Node chain(Words operators, Node (Parser::*operand)()) {
    Node left = (this->*operand)();
    while (is_any(operators)) {
      left = make(Kind::binary, take(), std::move(left));
      add(left, (this->*operand)());
    }
    return left;
  }

  Node disjunction() { return chain({"or"}, &Parser::conjunction); }
  Node conjunction() { return chain({"and"}, &Parser::negation); }

  Node negation() {
    if (!accept("not")) return comparison();
    const Nesting nesting(*this);
    return make(Kind::unary, "not", negation());
  }

  Node comparison() {
    const Words operators = {"==", "!=", "<", "<=", ">", ">=", "in", "not"};
    Node first = sum();
    if (!is_any(operators)) return first;
    Node all = make(Kind::comparison, "", std::move(first));
    while (is_any(operators)) {
      const std::string& word = take();
      if (word == "not") expect("in");
      add(all, make(Kind::keyword, word == "not" ? "not in" : word, sum()));
    }
    return all;
  }

  Node sum() { return chain({"+", "-"}, &Parser::concatenation); }
  Node concatenation() { return chain({"~"}, &Parser::product); }
  Node product() { return chain({"*", "/", "//", "%"}, &Parser::power); }
  Node power() { return chain({"**"}, &Parser::filtered); }

  Node filtered() {
    Node value = signed_value();
    while (is_any({"|", "is"}))
      value = take() == "|" ? filter(std::move(value)) : test(std::move(value));
    return value;
  }

  Node filter(Node value) {
    Node node = make(Kind::filter, name(), std::move(value));
    if (accept("(")) add_arguments(node);
    return node;
  }

  Node test(Node value) {
    const bool is_negated = accept("not");
    Node node = make(Kind::test, name(), std::move(value));
    const bool has_bare_argument = is(Lexeme::Kind::string) || is(Lexeme::Kind::number) ||
                                   is_any({"[", "{"}) ||
                                   (is(Lexeme::Kind::name) && !is_any({"else", "or", "and"}));
    if (has_bare_argument) {
      add(node, postfixed());
    } else if (accept("(")) {
      add_arguments(node);
    }
    if (is_negated) return make(Kind::unary, "not", std::move(node));
    return node;
  }

  void add_arguments(Node& call) {
    while (has_another(")", call.children.size() > 1)) {
      const std::string& word = next().text;
      const size_t start = at_;
      const bool is_named =
          accept("*") || accept("**") || (accept(Lexeme::Kind::name) && accept("="));
      if (!is_named) at_ = start;
      add(call, is_named ? make(Kind::keyword, word, conditional()) : conditional());
    }
  }

  Node signed_value() {
    if (!is_any({"-", "+"})) return postfixed();
    const Nesting nesting(*this);
    const std::string& sign = take();
    return make(Kind::unary, sign, signed_value());
  }

  Node postfixed() {
    Node value = primary();
    while (true) {
      if (accept("(")) {
        value = make(Kind::call, "", std::move(value));
        add_arguments(value);
      } else if (accept("[")) {
        value = subscript(std::move(value));
      } else if (!accept(".")) {
        return value;
      } else if (is(Lexeme::Kind::number)) {
        value = make(Kind::item, "", std::move(value), number());
      } else {
        value = make(Kind::attribute, name(), std::move(value));
      }
    }
  }

  Node subscript(Node object) {
    const auto bound = [&] { return is_any({":", "]"}) ? literal(Value::none()) : conditional(); };
    Node node = make(Kind::item, "", std::move(object), is(":") ? bound() : conditional());
    if (accept(":")) {
      node.kind = Kind::slice;
      add(node, bound());
      add(node, accept(":") ? bound() : literal(Value::none()));
    }
    expect("]");
    return node;
  }

  Node primary() {
    if (accept("true") || accept("True")) return literal(Value::boolean(true));
    if (accept("false") || accept("False")) return literal(Value::boolean(false));
    if (accept("none") || accept("None")) return literal(Value::none());
    if (is_any({"varargs", "kwargs"})) refuse(fmt::format("a macro's \"{}\"", next().text));
    if (is(Lexeme::Kind::name)) return make(Kind::variable, take());
    if (is(Lexeme::Kind::number)) return number();
    if (is(Lexeme::Kind::string)) {
      std::string text;
      while (is(Lexeme::Kind::string)) text += take();
      return literal(Value::string(text));
    }
    if (accept("(")) {
      Node inner = is(")") ? make(Kind::tuple) : tuple_of(&Parser::conditional);
      expect(")");
      return inner;
    }
    if (!is_any({"[", "{"})) reject("an expression");
    Node all = make(take() == "[" ? Kind::list : Kind::dict);
    while (has_another(all.kind == Kind::list ? "]" : "}", !all.children.empty())) {
      add(all, conditional());
      if (all.kind == Kind::list) continue;
      expect(":");
      add(all, conditional());
    }
    return all;
  }

  Node number() {
    const std::string& text = take();
    const char* end = text.data() + text.size();
    const bool is_real = text.find_first_of(".eE") != text.npos;
    double real = 0;
    int64_t whole = 0;
    const auto result = is_real ? std::from_chars(text.data(), end, real)
                                : std::from_chars(text.data(), end, whole);
    if (result.ec != std::errc()) refuse("numbers of more than 64 bits");
    return literal(is_real ? Value::real(real) : Value::integer(whole));
  }

  const std::vector<Lexeme> lexemes_;
  size_t at_ = 0;
  int depth_ = 0;
  int open_loops_ = 0;
};

}  // namespace

Node parse(std::string_view source) {
  require<UnsupportedError>(source.size() <= max_template_bytes, "it is larger than {} MiB",
                            max_template_bytes >> 20);
  require(valid_utf8_prefix(source) == source.size(), "it is not valid UTF-8, from offset {} on",
          valid_utf8_prefix(source));
  return Parser(source).block({});
}

bool contains(const Node& node, Kind kind) {
  return node.kind == kind ||
         std::ranges::any_of(node.children, [&](const Node& x) { return contains(x, kind); });
}

}  // namespace taut::text::jinja
