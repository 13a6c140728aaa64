#include "text/jinja/interpreter.hpp"

#include <algorithm>
#include <forward_list>
#include <span>

#include "base/errors.hpp"
#include "text/jinja/builtins.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/printing.hpp"
#include "text/steps.hpp"

namespace taut::text::jinja {
namespace {

using Kind = Node::Kind;

/// The variables of the template, of one trip of a loop, or of one call of a macro.
struct Scope {
  /// No two scopes have the same, so a macro can tell whether the one that defined it still exists.
  int64_t number;
  /// The index of the scope in which the search for a name goes on, or -1.
  int parent;
  std::vector<std::pair<std::string_view, Value>> variables;
};

/// How a statement ended.
enum class Flow { onward, broke, continued };

class Interpreter {
 public:
  Rendering run(const Node& block, const Value::Entries& variables) try {
    const StepLimit limit;
    open_scope(-1);
    for (const auto& [name, value] : variables) define(name.text(), value);
    execute(block);
    return std::move(result_);
  } catch (Error& error) {
    error = Error(fmt::format("line {}: {}", line_, error.what()));
    throw;
  }

 private:
  /// Counts one step, and one level of recursion for as long as it lives.
  struct Visit {
    Visit(Interpreter& self, const Node& node) : depth(self.depth_) {
      self.line_ = node.line;
      spend_steps(1);
      require<UnsupportedError>(++depth <= max_template_depth,
                                "tags, operators and macros lie more than {} deep",
                                max_template_depth);
    }
    ~Visit() { --depth; }
    int& depth;
  };

  int innermost_scope() const { return std::ssize(scopes_) - 1; }
  void open_scope(int parent) { scopes_.push_back({++opened_scopes_, parent}); }

  Value* find_in(int scope, std::string_view name) {
    spend_steps(scopes_[scope].variables.size() * (1 + name.size() / bytes_per_step) / 16);
    for (auto& [known, value] : scopes_[scope].variables)
      if (known == name) return &value;
    return nullptr;
  }

  void define(std::string_view name, const Value& value) {
    if (Value* old = find_in(innermost_scope(), name)) {
      *old = value;
    } else {
      scopes_.back().variables.emplace_back(name, value);
    }
  }

  Value look_up(std::string_view name) {
    for (int scope = innermost_scope(); scope >= 0; scope = scopes_[scope].parent)
      if (const Value* value = find_in(scope, name)) return *value;
    return is_function(name) ? Value::builtin(name) : Value::undefined(name);
  }

  void assign(const Node& target, const Value& value) {
    spend_steps(1);
    if (target.kind == Kind::variable) return define(target.name, value);
    if (target.kind == Kind::attribute) {
      return set_entry(look_up(target.children[0].name).namespace_entries(),
                       Value::string(target.name), value);
    }
    const Value parts = items_of(value);
    require<InputError>(parts.items().size() == target.children.size(),
                        "{} values cannot be assigned to {} names", parts.items().size(),
                        target.children.size());
    for (size_t i = 0; i < target.children.size(); ++i)
      assign(target.children[i], parts.items()[i]);
  }

  Flow execute(const Node& node) {
    const Visit visit(*this, node);
    const std::vector<Node>& children = node.children;
    switch (node.kind) {
      case Kind::block:
        for (const Node& statement : children)
          if (const Flow flow = execute(statement); flow != Flow::onward) return flow;
        break;
      case Kind::branches:
        for (size_t i = 0; i < children.size(); i += 2)
          if (is_true(evaluate(children[i]))) return execute(children[i + 1]);
        break;
      case Kind::output: append_limited(*out_, printed(evaluate(children[0])).text()); break;
      case Kind::assignment: assign(children[0], evaluate(children[1])); break;
      case Kind::macro: define(node.name, Value::macro(&node, scopes_.back().number)); break;
      case Kind::generation: run_generation(children[0]); break;
      case Kind::loop: return run_loop(node);
      case Kind::break_loop: return Flow::broke;
      case Kind::continue_loop: return Flow::continued;
      default: fail_internally("an expression of a template stands as a statement");
    }
    return Flow::onward;
  }

  Flow execute_in_scope(const Node& block) {
    open_scope(innermost_scope());
    const Flow flow = execute(block);
    scopes_.pop_back();
    return flow;
  }

  void run_generation(const Node& body) {
    const size_t begin = out_->size();
    execute_in_scope(body);
    if (out_ == &result_.text) {
      result_.generated.push_back({begin, out_->size()});
    } else {
      result_.has_captured_generation = true;
    }
  }

  /// Returns the items that pass the loop's condition.
  Value chosen_items(const Node& loop) {
    Value all = items_of(evaluate(loop.children[1]));
    const Node& condition = loop.children[2];
    if (condition.kind == Kind::literal && is_true(condition.value)) return all;
    Value::Items chosen;
    open_scope(innermost_scope());
    for (const Value& item : all.items()) {
      assign(loop.children[0], item);
      if (is_true(evaluate(condition))) chosen.push_back(item);
    }
    scopes_.pop_back();
    return Value::list(std::move(chosen));
  }

  Flow run_loop(const Node& loop) {
    const Value chosen = chosen_items(loop);
    // Jinja runs the "else" unless some trip has reached the end of the body.
    bool has_finished_trip = false;
    for (int64_t i = 0; i < std::ssize(chosen.items()); ++i) {
      open_scope(innermost_scope());
      define("loop", Value::loop(chosen, i));
      assign(loop.children[0], chosen.items()[i]);
      const Flow flow = execute(loop.children[3]);
      scopes_.pop_back();
      if (flow == Flow::broke) break;
      has_finished_trip |= flow == Flow::onward;
    }
    return has_finished_trip ? Flow::onward : execute_in_scope(loop.children[4]);
  }

  Value capture(const Node& block) {
    std::string text;
    std::string* const outer = std::exchange(out_, &text);
    execute_in_scope(block);
    out_ = outer;
    return Value::string(text);
  }

  Value evaluate(const Node& node) {
    const Visit visit(*this, node);
    const std::vector<Node>& children = node.children;
    switch (node.kind) {
      case Kind::literal: return node.value;
      case Kind::variable: return look_up(node.name);
      case Kind::conditional: return evaluate(children[is_true(evaluate(children[0])) ? 1 : 2]);
      case Kind::capture: return capture(children[0]);
      case Kind::binary: return evaluate_binary(node);
      case Kind::comparison: return Value::boolean(evaluate_comparisons(children));
      case Kind::call: return call(children[0], evaluate_arguments(node));
      case Kind::filter:
      case Kind::test: return evaluate_filter_or_test(node);
      default: break;
    }
    Value::Items operands;
    operands.reserve(children.size());
    for (const Node& child : children) operands.push_back(evaluate(child));
    return combine(node, std::move(operands));
  }

  /// Evaluates the kinds that need only the values of all their children.
  static Value combine(const Node& node, Value::Items operands) {
    switch (node.kind) {
      case Kind::list: return Value::list(std::move(operands));
      case Kind::tuple: return Value::list(std::move(operands), Value::Kind::tuple);
      case Kind::attribute: return attribute_of(operands[0], node.name);
      case Kind::item: return item_of(operands[0], operands[1]);
      case Kind::slice: return slice_of(operands[0], operands[1], operands[2], operands[3]);
      case Kind::unary:
        if (node.name == "not") return Value::boolean(!is_true(operands[0]));
        if (!operands[0].is_number()) operands[0].reject("a number");
        return calculate("*", operands[0], Value::integer(node.name == "-" ? -1 : 1));
      case Kind::dict: {
        Value::Entries entries;
        for (size_t i = 0; i < operands.size(); i += 2)
          set_entry(entries, operands[i], operands[i + 1]);
        return Value::dict(std::move(entries));
      }
      default: fail_internally("a statement of a template stands as an expression");
    }
  }

  Value evaluate_binary(const Node& node) {
    Value left = evaluate(node.children[0]);
    if (node.name != "and" && node.name != "or")
      return calculate(node.name, left, evaluate(node.children[1]));
    if (is_true(left) == (node.name == "or")) return left;
    return evaluate(node.children[1]);
  }

  bool evaluate_comparisons(std::span<const Node> operands) {
    Value left = evaluate(operands[0]);
    for (const Node& next : operands.subspan(1)) {
      Value right = evaluate(next.children[0]);
      if (!compare(next.name, left, right)) return false;
      left = std::move(right);
    }
    return true;
  }

  Value evaluate_filter_or_test(const Node& node) {
    const Value value = evaluate(node.children[0]);
    const Arguments arguments = evaluate_arguments(node);
    return node.kind == Kind::filter ? apply_filter(node.name, value, arguments)
                                     : Value::boolean(apply_test(node.name, value, arguments));
  }

  Arguments evaluate_arguments(const Node& call) {
    Arguments arguments;
    for (const Node& argument : std::span(call.children).subspan(1)) {
      const bool is_plain = argument.kind != Kind::keyword;
      const Value value = evaluate(is_plain ? argument : argument.children[0]);
      if (is_plain) {
        arguments.positional.push_back(value);
      } else if (argument.name == "*") {
        spend_steps(value.items().size());
        for (const Value& item : value.items()) arguments.positional.push_back(item);
      } else if (argument.name == "**") {
        for (const auto& [key, item] : value.entries()) set_entry(arguments.named, key, item);
      } else {
        set_entry(arguments.named, Value::string(argument.name), value);
      }
    }
    return arguments;
  }

  Value call(const Node& callee, const Arguments& arguments) {
    if (callee.kind == Kind::attribute)
      return call_method(evaluate(callee.children[0]), callee.name, arguments);
    const Value function = evaluate(callee);
    if (function.is(Value::Kind::macro)) return call_macro(function, arguments);
    if (function.name().empty()) function.reject("a function");
    if (function.name() != "namespace") return call_function(function.name(), arguments);
    return Value::name_space(namespaces_.emplace_front(call_function("dict", arguments).entries()));
  }

  Value call_macro(const Value& macro, const Arguments& arguments) {
    const Node& definition = *static_cast<const Node*>(macro.definition());
    const auto home = std::ranges::find(scopes_, macro.index(), &Scope::number);
    if (home == scopes_.end()) refuse("a call after its scope has ended of", definition.name);
    open_scope(home - scopes_.begin());

    const auto parameters = std::span(definition.children).subspan(1);
    size_t used = 0;
    for (size_t i = 0; i < parameters.size(); ++i) {
      const Value* given = i < arguments.positional.size()
                               ? &arguments.positional[i]
                               : find_entry(arguments.named, Value::string(parameters[i].name));
      used += given != nullptr;
      define(parameters[i].name, given ? *given : evaluate(parameters[i].children[0]));
    }
    require<InputError>(used == arguments.positional.size() + arguments.named.size(),
                        "the macro \"{}\" is given an argument that it lacks", definition.name);
    Value text = capture(definition.children[0]);
    scopes_.pop_back();
    return text;
  }

  Rendering result_;
  /// Where text goes: to the result, or to the value of a macro or of a captured block.
  std::string* out_ = &result_.text;
  std::vector<Scope> scopes_;
  int64_t opened_scopes_ = 0;
  std::forward_list<Value::Entries> namespaces_;
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace

Rendering render(const Node& block, const Value::Entries& variables) {
  return Interpreter().run(block, variables);
}

}  // namespace taut::text::jinja
