#include "ranks/collectives.hpp"

#include <algorithm>
#include <cstring>

#include "base/strides.hpp"
#include "ranks/consensus.hpp"

namespace taut {
namespace {

/// It reads the first `count` operands. The others only order it, and may lie in any way.
Kernel reading(const Node& node, std::vector<Ints> strides, size_t count) {
  for (size_t i = 0; i < count; ++i) strides[i] = row_major_strides(node.operands[i].shape());
  Kernel kernel = {std::move(strides)};
  for (const TensorType& y : node.types)
    kernel.result_strides.push_back(row_major_strides(y.shape));
  return kernel;
}

void copy_unless_in_place(const std::byte* from, std::byte* to, int64_t bytes) {
  if (from != to) std::memcpy(to, from, bytes);
}

/// Its token is the ticket.
Kernel start_kernel(const StartCollective& op, const Node& node, const std::vector<Ints>& strides) {
  Kernel kernel = reading(node, strides, 2);
  const auto kind = static_cast<Collective>(op.kind);
  if (kind != Collective::gather) kernel.in_place = {{1, 1}};
  kernel.run = [kind, ranks = op.ranks, bytes = node.operands[1].type().byte_size(),
                type = node.types[1]](const Addresses& at) {
    Network& network = Network::get();
    const int64_t row =
        kind == Collective::gather ? std::ranges::find(ranks, network.rank()) - ranks.begin() : 0;
    copy_unless_in_place(at.operands[1], at.results[1] + row * bytes, bytes);
    *at.out<int64_t>() = network.start(kind, ranks, at.results[1], type);
  };
  return kernel;
}

Kernel finish_kernel(const FinishCollective& op, const Node& node,
                     const std::vector<Ints>& strides) {
  Kernel kernel = reading(node, strides, 3);
  if (op.row < 0) kernel.in_place = {{1, 2}};
  kernel.run = [row = std::max<int64_t>(op.row, 0),
                bytes = node.types[1].byte_size()](const Addresses& at) {
    Network::get().wait(*at.in<int64_t>(1));
    copy_unless_in_place(at.operands[2] + row * bytes, at.results[1], bytes);
  };
  return kernel;
}

Kernel exchange_kernel(const Exchange& op, const Node& node, const std::vector<Ints>& strides) {
  Kernel kernel = reading(node, strides, 2 + op.sent);
  kernel.run = [op, operands = types_of(node.operands),
                results = *node.types](const Addresses& at) {
    std::vector<std::string_view> sent;
    std::vector<std::span<char>> received;
    for (int i = 2; *at.in<bool>(1) && i < 2 + op.sent; ++i)
      sent.emplace_back(at.in<char>(i), operands[i].byte_size());
    for (size_t i = 1; i < results.size(); ++i)
      received.emplace_back(at.out<char>(i), results[i].byte_size());
    if (!Network::get().exchange(op.peer, sent, received)) give_up_with_peer();
  };
  return kernel;
}

}  // namespace

std::optional<Kernel> communication_kernel(const Node& node, const std::vector<Ints>& strides) {
  if (const auto* op = node.op.as<StartCollective>()) return start_kernel(*op, node, strides);
  if (const auto* op = node.op.as<FinishCollective>()) return finish_kernel(*op, node, strides);
  if (const auto* op = node.op.as<Exchange>()) return exchange_kernel(*op, node, strides);
  if (!node.op.as<Verdict>()) return std::nullopt;
  Kernel kernel = reading(node, strides, 0);
  kernel.run = [](const Addresses&) { pass_verdict(); };
  return kernel;
}

}  // namespace taut
