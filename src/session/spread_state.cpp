#include "session/spread_state.hpp"

#include <algorithm>
#include <exception>

#include "base/digest.hpp"
#include "base/paths.hpp"
#include "base/pieces.hpp"

namespace taut {
namespace {

constexpr int64_t piece_bytes = stream_bytes;

/// Holds back a failure between transfers, which would leave the other ranks in the middle of them.
class DeferredFailure {
 public:
  void attempt(const std::function<void()>& work) {
    try {
      if (!failure_) work();
    } catch (const std::exception&) {
      failure_ = std::current_exception();
    }
  }
  void rethrow() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  std::exception_ptr failure_;
};

/// Only the root's `value` is read. On the other ranks it just gives the type.
Tensor broadcast(const Ranks& ranks, const Tensor& value, int root) {
  Tensor copy(value.dtype(), value.shape());
  const std::span bytes(static_cast<char*>(copy.mutable_data()), copy.byte_size());
  if (ranks.team().rank == root) copy_in_pieces(bytes_of(value), bytes.data());
  ranks.broadcast(bytes, root);
  return copy;
}

struct Piece {
  int rank;
  int64_t bytes;
};
/// The key is a piece's first byte.
using Pieces = std::map<int64_t, Piece>;

/// Takes each piece from the first rank that has it.
Pieces pieces_of(const std::string& name, const std::vector<RankReport>& offers) {
  Pieces pieces;
  for (int rank = 0; rank < std::ssize(offers); ++rank) {
    const auto offer = offers[rank].notes.find(name);
    if (offer != offers[rank].notes.end() && offer->second[1] > 0)
      pieces.emplace(offer->second[0], Piece{rank, offer->second[1]});
  }
  return pieces;
}

/// Moves a piece to rank 0, which calls `store` with each part and its offset.
void send_to_first(const Ranks& ranks, Piece piece, std::string_view own,
                   const std::function<void(std::string_view, int64_t)>& store) {
  const int rank = ranks.team().rank;
  if (rank != 0 && rank != piece.rank) return;
  std::string buffer;
  for (int64_t at = 0; at < piece.bytes; at += piece_bytes) {
    if (rank == piece.rank) {
      read_in_pieces(own.substr(at, piece_bytes), [&](std::string_view part, int64_t) {
        piece.rank == 0 ? store(part, at) : ranks.send(0, part);
      });
    } else {
      buffer.resize(std::min(piece_bytes, piece.bytes - at));
      ranks.receive(piece.rank, buffer);
      store(buffer, at);
    }
  }
}

/// Returns the name of each piece of state, with its type before any sharding.
std::map<std::string, TensorType> list_state(const Weights& weights, const UpdatePlan* update) {
  std::map<std::string, TensorType> types;
  for (const auto& entry : weights.roles())
    types[entry.first] = type_of(weights.initial_value(entry.first));
  if (!update) return types;
  for_each_state(*update, [&](const auto& weight, const auto& name) {
    types[name] = state_type(*update, weight, name, types.at(weight));
  });
  return types;
}

}  // namespace

void equalize_weights(const Ranks& ranks, Session& session, const std::vector<std::string>& names) {
  if (ranks.team().is_alone()) return;
  Weights& weights = session.weights();
  const std::vector<RankReport> all = ranks.agree("compare weights", [&] {
    RankReport own = {{{"which weights they have read", quoted_list(names)}}};
    for (const std::string& name : names)
      own.notes[name] = {Digest().add(bytes_of(*weights.view(name))).value()};
    return own;
  });
  std::vector<std::string> differing;
  DeferredFailure writing;
  for (const auto& first : all[0].notes) {
    const auto has_it = [&](const RankReport& each) {
      const auto own = each.notes.find(first.first);
      return own != each.notes.end() && *own == first;
    };
    if (std::ranges::all_of(all, has_it)) continue;
    const std::string& name = differing.emplace_back(first.first);
    const Tensor value = broadcast(ranks, *weights.view(name), 0);
    if (ranks.team().rank > 0) writing.attempt([&] { weights.write(name, value); });
  }
  if (differing.empty()) return;
  ranks.together("take weights from rank 0", [&] {
    writing.rethrow();
    session.warn("all ranks take rank 0's values, since theirs differed for " +
                 quoted_list(differing));
  });
}

Tensor fetch_weight(const Ranks& ranks, const Weights& weights, const std::string& name) {
  if (ranks.team().stages == 1) return weights.read(name);
  Tensor own;
  const std::vector<RankReport> offers =
      ranks.agree(fmt::format("read the weight \"{}\"", name), [&] {
        own = weights.read(name);
        return weights.current_range(name, own.dtype()) ? RankReport{.notes = {{name, {0, 1}}}}
                                                        : RankReport();
      });
  const Pieces pieces = pieces_of(name, offers);
  return pieces.empty() ? own : broadcast(ranks, own, pieces.begin()->second.rank);
}

void write_on_first_rank(const Ranks& ranks, Weights& weights, const UpdatePlan* update,
                         const std::string& path, const std::function<void()>& write) {
  const RankLayout& team = ranks.team();
  if (team.is_alone()) return write();
  std::map<std::string, TensorType> types;
  std::optional<File> file;
  const std::string_view purpose = update ? "save" : "write the weights";
  const std::vector<RankReport> offers = ranks.agree(purpose, [&] {
    if (team.rank == 0) file.emplace(File::temporary(beside(path, ".")));
    types = list_state(weights, update);
    RankReport own;
    for (const auto& [name, type] : types) {
      if (const auto range = weights.current_range(name, type.dtype)) own.notes[name] = *range;
    }
    return own;
  });

  std::map<std::string, int64_t> offsets;
  DeferredFailure writing;
  for (int64_t end = 0; const auto& [name, type] : types) {
    const Pieces pieces = pieces_of(name, offers);
    if (pieces.empty() ||
        (pieces.size() == 1 && pieces.begin()->second.rank == 0 && !weights.is_sharded(name)))
      continue;
    const Tensor own =
        offers[team.rank].notes.contains(name) ? weights.current_values(name) : Tensor();
    for (const auto& [first, piece] : pieces) {
      send_to_first(ranks, piece, bytes_of(own), [&, start = end + first](auto part, int64_t at) {
        writing.attempt([&] { file->write(start + at, part); });
      });
    }
    offsets[name] = end;
    end += round_up(type.byte_size(), sizeof(double));
  }

  ranks.together(purpose, [&] {
    writing.rethrow();
    if (!file) return;
    const MappedFile mapped(*file);
    Tensors collected;
    for (const auto& [name, offset] : offsets) {
      const auto& [dtype, shape] = types.at(name);
      collected[name] = Tensor::borrow(dtype, shape, mapped.bytes().data() + offset);
    }
    weights.with_overrides(std::move(collected), write);
  });
}

}  // namespace taut
