#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "base/elements.hpp"
#include "base/errors.hpp"
#include "base/small_vector.hpp"
#include "base/types.hpp"

namespace taut {

class Backward;
class Graph;
struct Input;
struct Node;
class Value;

using Types = SmallVector<TensorType, 2>;
using Values = SmallVector<Value, 3>;
/// There is one gradient for each operand. It is null, or left off the end, where there is none.
using Gradients = Values;
/// A graph that an op owns. It captures nothing: all that it reads is among its inputs.
using Region = std::shared_ptr<const Graph>;

/// An attribute of a primitive, through which it is printed, parsed and compared.
struct Field {
  std::string_view name;
  std::variant<bool*, int*, int64_t*, double*, std::string*, Ints*, DType*, Tensor*, Region*> value;
};
using Fields = SmallVector<Field, 4>;

/// A dense row-major operand or result of a reference evaluation.
template <class Access>
struct Dense : Access {
  const TensorType* type;

  const Shape& shape() const { return type->shape; }
  int64_t size() const { return type->size(); }
};
using In = Dense<Elements>;
using Out = Dense<MutableElements>;

struct Evaluation {
  std::span<const In> in;
  /// The results are uninitialised, and never overlap an operand.
  std::span<const Out> out;
};

/// Holds any primitive. A primitive is a plain struct with
///
///   name                          its word in the text form
///   Fields fields()               if it has attributes: all of them, since equal ops become one
///   infer(operand types...)       its result's type, or Types for several; throws on misuse
///   gradient(const Backward&)     if it can be differentiated
///   Op inverse(operand type)      if it only shows all its operand's elements in another order
///   double terms(const Types&)    if one element of its result can take many: about how many
///   evaluate(const Evaluation&)   plain scalar code for every element type
///
/// Passes know two fields by name: "shape" is the result's, and "rounds" lets it multiply in bf16.
class Op {
 public:
  template <class Primitive>
  requires(!std::is_same_v<Primitive, Op>) explicit Op(Primitive primitive)
      : self_(std::make_shared<Holder<Primitive>>(std::move(primitive))), tag_(&tag<Primitive>) {}

  /// Returns null if the op holds another primitive.
  template <class Primitive>
  const Primitive* as() const {
    return tag_ == &tag<Primitive> ? static_cast<const Primitive*>(self_->address()) : nullptr;
  }

  /// Returns a small hash of the primitive's type. Two primitives seldom share one.
  uint8_t kind() const { return kind_at(tag_); }
  template <class Primitive>
  static uint8_t kind_of() {
    return kind_at(&tag<Primitive>);
  }

  std::string_view name() const { return self_->name(); }
  /// The fields must only be read, since copies of an op share them.
  Fields fields() const { return self_->fields(); }
  /// Returns a copy whose fields `edit` has changed.
  Op edited(const std::function<void(const Fields&)>& edit) const;
  std::vector<Region> regions() const;
  Op with_regions(const std::function<Region(const Region&)>& replace) const;

  Types infer(const Types& operands) const { return self_->infer(operands); }
  Gradients gradient(const Backward& backward) const;
  /// If the op only rearranges all of its operand, returns the op that undoes it.
  std::optional<Op> inverse(const TensorType& operand) const { return self_->inverse(operand); }
  double terms(const Types& operands) const { return self_->terms(operands); }
  void evaluate(const Evaluation& evaluation) const { self_->evaluate(evaluation); }

  /// Regions are equal if they have the same nodes in the same order, whatever their names.
  bool operator==(const Op& other) const;
  size_t hash() const;

 private:
  struct Interface {
    virtual ~Interface() = default;
    virtual const void* address() const = 0;
    virtual std::shared_ptr<Interface> clone() const = 0;
    virtual std::string_view name() const = 0;
    virtual Fields fields() = 0;
    virtual Types infer(const Types& operands) const = 0;
    /// Returns false if the primitive has no gradient rule.
    virtual bool gradient(const Backward& backward, Gradients& result) const = 0;
    virtual std::optional<Op> inverse(const TensorType& operand) const = 0;
    virtual double terms(const Types& operands) const = 0;
    virtual void evaluate(const Evaluation& evaluation) const = 0;
  };

  template <class Primitive>
  struct Holder;

  // Only the address matters. It is not const, so that no linker folds two tags into one.
  template <class Primitive>
  static inline char tag = 0;
  static uint8_t kind_at(const char* address) { return reinterpret_cast<uintptr_t>(address) % 251; }

  std::shared_ptr<Interface> self_;
  const char* tag_;
};

template <class Primitive>
struct Op::Holder final : Interface {
  Primitive primitive;

  explicit Holder(Primitive held) : primitive(std::move(held)) {}

  const void* address() const override { return &primitive; }
  std::shared_ptr<Interface> clone() const override { return std::make_shared<Holder>(primitive); }
  void evaluate(const Evaluation& evaluation) const override { primitive.evaluate(evaluation); }
  Types infer(const Types& operands) const override { return apply(&Primitive::infer, operands); }

  std::string_view name() const override {
    if constexpr (requires { primitive.name(); }) {
      return primitive.name();
    } else {
      return Primitive::name;
    }
  }

  Fields fields() override {
    if constexpr (requires { primitive.fields(); }) {
      return primitive.fields();
    } else {
      static_assert(
          std::is_empty_v<Primitive> || std::is_same_v<Primitive, Input> ||
              requires { primitive.name(); },
          "a primitive with attributes needs fields()");
      return {};
    }
  }

  bool gradient(const Backward& backward, Gradients& result) const override {
    constexpr bool has_rule = requires { &Primitive::gradient; };
    if constexpr (has_rule) result = primitive.gradient(backward);
    return has_rule;
  }

  std::optional<Op> inverse([[maybe_unused]] const TensorType& operand) const override {
    if constexpr (requires { &Primitive::inverse; }) {
      return primitive.inverse(operand);
    } else {
      return std::nullopt;
    }
  }

  double terms([[maybe_unused]] const Types& operands) const override {
    if constexpr (requires { &Primitive::terms; }) {
      return primitive.terms(operands);
    } else {
      return 0;
    }
  }

  // Lets a type rule name its operands, and checks their number for it.
  template <class Result, class... Operands>
  Types apply(Result (Primitive::*rule)(const Operands&...) const, const Types& operands) const {
    if constexpr ((std::is_same_v<Operands, Types> && ...) && sizeof...(Operands) == 1) {
      return {(primitive.*rule)(operands)};
    } else {
      require(operands.size() == sizeof...(Operands), "{} takes {} operands, not {}", name(),
              sizeof...(Operands), operands.size());
      return [&]<size_t... i>(std::index_sequence<i...>) {
        return Types{(primitive.*rule)(operands[i]...)};
      }
      (std::index_sequence_for<Operands...>{});
    }
  }
};

}  // namespace taut

template <>
struct std::hash<taut::Op> {
  size_t operator()(const taut::Op& op) const { return op.hash(); }
};
