#include "api/spread_state.hpp"

#include <algorithm>
#include <exception>

#include "api/teamwork.hpp"
#include "base/digest.hpp"
#include "base/paths.hpp"

namespace taut {
namespace {

constexpr int64_t piece_bytes = 4 << 20;

/// For work between transfers, whose failure must not leave the other ranks in the middle of them.
class Postponed {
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

/// `value` counts only on the root. Elsewhere just its type does.
Tensor broadcast(const Tensor& value, int root) {
  Tensor copy(value.dtype(), value.shape());
  const std::span bytes(static_cast<char*>(copy.mutable_data()), copy.byte_size());
  if (Network::get().rank() == root) std::ranges::copy(bytes_of(value), bytes.begin());
  release_pages(bytes_of(value));
  Network::get().broadcast(bytes, root);
  return copy;
}

struct Piece {
  int rank;
  int64_t bytes;
};
/// By their first byte.
using Pieces = std::map<int64_t, Piece>;

/// Each from the first rank that has it.
Pieces pieces_of(const std::string& name, const std::vector<Statement>& offers) {
  Pieces pieces;
  for (int rank = 0; rank < std::ssize(offers); ++rank) {
    const auto offer = offers[rank].notes.find(name);
    if (offer != offers[rank].notes.end() && offer->second[1] > 0)
      pieces.emplace(offer->second[0], Piece{rank, offer->second[1]});
  }
  return pieces;
}

/// Moves a piece to the rank 0, which calls `store` with each part and its offset.
void send_to_first(Piece piece, std::string_view own,
                   const std::function<void(std::string_view, int64_t)>& store) {
  Network& network = Network::get();
  if (network.rank() != 0 && network.rank() != piece.rank) return;
  std::string buffer;
  for (int64_t at = 0; at < piece.bytes; at += piece_bytes) {
    if (network.rank() == piece.rank) {
      const std::string_view part = own.substr(at, piece_bytes);
      piece.rank == 0 ? store(part, at) : void(network.exchange(0, {part}, {}));
      release_pages(part);
    } else {
      buffer.resize(std::min(piece_bytes, piece.bytes - at));
      network.exchange(piece.rank, {}, {buffer});
      store(buffer, at);
    }
  }
}

/// By name, with the type of the whole.
std::map<std::string, TensorType> list_state(const TrainerState& trainer, Wanted wanted) {
  const Weights& weights = trainer.session.weights();
  std::map<std::string, TensorType> types;
  for (const auto& entry : weights.roles())
    types[entry.first] = type_of(*weights.view(entry.first));
  if (wanted == Wanted::weights) return types;
  for_each_state(trainer.recipe.update,
                 [&](const auto& weight, const auto& name) { types[name] = types.at(weight); });
  return types;
}

}  // namespace

void equalize_weights(TrainerState& trainer, const std::vector<std::string>& names) {
  if (trainer.recipe.team.is_alone()) return;
  Weights& weights = trainer.session.weights();
  const std::vector<Statement> all = meet(trainer.recipe.team, "compare weights", [&] {
    Statement own = {{{"which weights they have read", quoted_list(names)}}};
    for (const std::string& name : names)
      own.notes[name] = {Digest().add(bytes_of(*weights.view(name))).value()};
    return own;
  });
  std::vector<std::string> differing;
  Postponed writing;
  for (const auto& first : all[0].notes) {
    const auto has_it = [&](const Statement& each) {
      const auto own = each.notes.find(first.first);
      return own != each.notes.end() && *own == first;
    };
    if (std::ranges::all_of(all, has_it)) continue;
    const std::string& name = differing.emplace_back(first.first);
    const Tensor value = broadcast(*weights.view(name), 0);
    if (trainer.recipe.team.rank > 0) writing.attempt([&] { weights.write(name, value); });
  }
  if (differing.empty()) return;
  together(trainer.recipe.team, "take weights from rank 0", [&] {
    writing.rethrow();
    trainer.session.warn("all ranks take rank 0's values, since theirs differed for " +
                         quoted_list(differing));
  });
}

Tensor fetch_weight(const TrainerState& trainer, const std::string& name) {
  const Weights& weights = trainer.session.weights();
  if (trainer.recipe.team.stages == 1) return weights.read(name);
  Tensor own;
  const std::vector<Statement> offers =
      meet(trainer.recipe.team, fmt::format("read the weight \"{}\"", name), [&] {
        own = weights.read(name);
        return weights.piece_of(name) ? Statement{.notes = {{name, {0, 1}}}} : Statement();
      });
  const Pieces pieces = pieces_of(name, offers);
  return pieces.empty() ? own : broadcast(own, pieces.begin()->second.rank);
}

void write_on_first_rank(TrainerState& trainer, const std::string& path, Wanted wanted,
                         const std::function<void()>& write) {
  const Team& team = trainer.recipe.team;
  if (team.is_alone()) return write();
  Weights& weights = trainer.session.weights();
  std::map<std::string, TensorType> types;
  std::optional<File> file;
  const std::string_view purpose = wanted == Wanted::weights ? "write the weights" : "save";
  const std::vector<Statement> offers = meet(team, purpose, [&] {
    if (team.rank == 0) file.emplace(File::temporary(beside(path, ".")));
    types = list_state(trainer, wanted);
    Statement own;
    for (const auto& entry : types) {
      if (const auto piece = weights.piece_of(entry.first))
        own.notes[entry.first] = {piece->first, std::ssize(piece->second)};
    }
    return own;
  });

  std::map<std::string, int64_t> offsets;
  Postponed writing;
  for (int64_t end = 0; const auto& [name, type] : types) {
    const Pieces pieces = pieces_of(name, offers);
    if (pieces.empty() ||
        (pieces.size() == 1 && pieces.begin()->second.rank == 0 && !weights.is_sharded(name)))
      continue;
    const auto own = weights.piece_of(name);
    for (const auto& [first, piece] : pieces) {
      send_to_first(piece, own ? own->second : "", [&, start = end + first](auto part, int64_t at) {
        writing.attempt([&] { file->write(start + at, part); });
      });
    }
    offsets[name] = end;
    end += round_up(type.byte_size(), sizeof(double));
  }

  together(team, purpose, [&] {
    writing.rethrow();
    if (!file) return;
    const MappedFile mapped(*file);
    Tensors collected;
    for (const auto& [name, offset] : offsets) {
      const auto& [dtype, shape] = types.at(name);
      collected[name] = Tensor::borrow(dtype, shape, mapped.bytes().data() + offset);
    }
    weights.showing(std::move(collected), write);
  });
}

}  // namespace taut
