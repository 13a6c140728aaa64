#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/value.hpp"

namespace taut::text::jinja {

/// An expression or a statement. The comment on each kind lists its children.
struct Node {
  enum class Kind {
    literal,
    variable,
    /// The items.
    list,
    tuple,
    /// Each key and its value in turn.
    dict,
    /// The object.
    attribute,
    /// The object and the key.
    item,
    /// The object, the start, the stop and the step.
    slice,
    /// What is called, filtered or tested, and then the arguments.
    call,
    filter,
    test,
    /// The value. It is a named argument, or a macro's parameter with its default. Under the name
    /// "*" or "**", it is a list or a dict of arguments.
    keyword,
    /// The operands. The name is the operator.
    unary,
    binary,
    /// The first operand, and for each further one a `keyword` that is named after its operator.
    comparison,
    /// The condition, the value if it holds, and the value if not.
    conditional,
    /// A block, whose output is the value.
    capture,

    /// The statements.
    block,
    /// The expression.
    output,
    /// Each condition and its block in turn.
    branches,
    /// The target, the items, the condition on each, the body, and the block for no items.
    loop,
    /// The target and the value.
    assignment,
    /// The body, and then the parameters.
    macro,
    /// The body, which is the assistant's text.
    generation,
    break_loop,
    continue_loop,
  };

  Kind kind = Kind::literal;
  int line = 0;
  /// The levels of nodes below this one, which the parser bounds.
  int height = 0;
  std::string name;
  Value value;
  std::vector<Node> children;
};

/// Returns the template as a block. A mistake in it is a ModelError, and a tag that Taut lacks is
/// an UnsupportedError. Both name the line.
Node parse(std::string_view source);

/// Whether there is a node of this kind at or below `node`.
bool contains(const Node& node, Node::Kind kind);

}  // namespace taut::text::jinja
