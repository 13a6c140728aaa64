#pragma once

#include <cstdint>

#include "ir/graph.hpp"

// Primitives that talk to other ranks. The runtime carries them out, not a back end.
//
// The first operand and the first result of each are a token, an i64 scalar. Each takes the token
// of the one before, so no pass can change their order, which the ranks must have in common.

namespace taut {

/// What n ranks do together.
enum class Collective : uint8_t {
  /// All get the sum of their tensors.
  sum,
  /// Of their [n, m] matrices, the i-th rank gets row i of the sum.
  scatter,
  /// All get the [n, m] matrix of their vectors.
  gather,
};

/// (token, x) -> (token, buffer). The buffer is written while later ops run, so it must stay where
/// it is, and only the FinishCollective may read it.
struct StartCollective {
  static constexpr std::string_view name = "start_collective";
  /// This holds a Collective.
  int kind = 0;
  /// They are in ascending order.
  Ints ranks;

  Fields fields() { return {{"kind", &kind}, {"ranks", &ranks}}; }
  Types infer(const TensorType& token, const TensorType& x) const;
  void evaluate(const Evaluation&) const;
};

/// (token, the start's token, its buffer) -> (token, result).
struct FinishCollective {
  static constexpr std::string_view name = "finish_collective";
  /// After a scatter, this is the row that belongs to this rank.
  int64_t row = -1;

  Fields fields() { return {{"row", &row}}; }
  Types infer(const TensorType& token, const TensorType& start, const TensorType& buffer) const;
  void evaluate(const Evaluation&) const;
};

/// (token, whether to send, sent..., templates...) -> (token, received...). It sends and receives
/// at once. The templates are not read: they only give the types of what is received.
struct Exchange {
  static constexpr std::string_view name = "exchange";
  int peer = 0;
  int sent = 0;

  Fields fields() { return {{"peer", &peer}, {"sent", &sent}}; }
  Types infer(const Types& operands) const;
  void evaluate(const Evaluation&) const;
};

/// (token, checks...) -> token. This barrier refuses the run on all ranks if any has failed to get
/// here. No collective may come before it, and no Exchange after it.
struct Verdict {
  static constexpr std::string_view name = "verdict";

  TensorType infer(const Types& operands) const;
  void evaluate(const Evaluation&) const;
};

/// Whether the op, or one in its regions, is one of these.
bool communicates(const Op& op);

}  // namespace taut
