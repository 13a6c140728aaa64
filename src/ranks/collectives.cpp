#include "ranks/collectives.hpp"

#include <algorithm>

#include "backend/host_access.hpp"
#include "ranks/consensus.hpp"

namespace taut {
namespace {

/// Returns a host kernel that reads the first `count` operands. The others only order it, and may
/// have any strides.
Kernel reading(const Node& node, const std::vector<Ints>& strides, size_t count) {
  Kernel kernel = row_major_kernel(node);
  for (size_t i = count; i < strides.size(); ++i) kernel.operand_strides[i] = strides[i];
  kernel.runs_on_host = true;
  return kernel;
}

/// The token that it returns holds the network's ticket.
Kernel start_kernel(const StartCollective& op, const Node& node, const std::vector<Ints>& strides,
                    Backend& backend) {
  Kernel kernel = reading(node, strides, 2);
  const auto kind = static_cast<Collective>(op.kind);
  if (kind != Collective::gather) kernel.in_place = {{1, 1}};
  kernel.run = [&backend, kind, ranks = op.ranks, bytes = node.operands[1].type().byte_size(),
                type = node.types[1]](const Addresses& at) {
    Network& network = Network::get();
    const int64_t row =
        kind == Collective::gather ? std::ranges::find(ranks, network.rank()) - ranks.begin() : 0;
    if (std::byte* const own = at.results[1] + row * bytes; own != at.operands[1]) {
      backend.copy(at.operands[1], own, bytes);
      backend.synchronize();
    }
    const int64_t ticket = network.start(kind, ranks, backend, at.results[1], type);
    backend.upload(&ticket, at.results[0], sizeof ticket);
  };
  return kernel;
}

Kernel finish_kernel(const FinishCollective& op, const Node& node, const std::vector<Ints>& strides,
                     Backend& backend) {
  Kernel kernel = reading(node, strides, 3);
  if (op.row < 0) kernel.in_place = {{1, 2}};
  kernel.run = [&backend, row = std::max<int64_t>(op.row, 0),
                bytes = node.types[1].byte_size()](const Addresses& at) {
    int64_t ticket = 0;
    backend.download(at.operands[1], &ticket, sizeof ticket);
    Network::get().wait(ticket);
    if (const std::byte* const own = at.operands[2] + row * bytes; own != at.results[1])
      backend.copy(own, at.results[1], bytes);
  };
  return kernel;
}

Kernel exchange_kernel(const Exchange& op, const Node& node, const std::vector<Ints>& strides,
                       Backend& backend) {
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
  return with_host_addresses(std::move(kernel), node, 2 + op.sent, backend);
}

}  // namespace

std::optional<Kernel> communication_kernel(const Node& node, const std::vector<Ints>& strides,
                                           Backend& backend) {
  if (const auto* op = node.op.as<StartCollective>())
    return start_kernel(*op, node, strides, backend);
  if (const auto* op = node.op.as<FinishCollective>())
    return finish_kernel(*op, node, strides, backend);
  if (const auto* op = node.op.as<Exchange>()) return exchange_kernel(*op, node, strides, backend);
  if (!node.op.as<Verdict>()) return std::nullopt;
  Kernel kernel = reading(node, strides, 0);
  kernel.run = [](const Addresses&) { pass_verdict(); };
  return kernel;
}

}  // namespace taut
