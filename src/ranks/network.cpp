#include "ranks/network.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/errors.hpp"
#include "ranks/launcher.hpp"

#ifdef TAUT_HAS_MPI
#include <mpi.h>

#include <atomic>
#include <chrono>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "backend/host_access.hpp"
#include "runtime/worker.hpp"
#endif

namespace taut {

#ifdef TAUT_HAS_MPI
namespace {

// Counts are ints, and MPI may allocate as much again as one call moves, outside the budget.
constexpr size_t piece_bytes = staging_bytes;
constexpr int data_tag = 0, end_tag = 1;

bool query(int (*question)(int*)) {
  int answer = 0;
  question(&answer);
  return answer != 0;
}

/// After MPI_Finalize, almost any call of MPI would end the process.
void require_open() {
  require<Error>(!query(MPI_Finalized),
                 "the ranks cannot work together, since MPI has been finalized\n  hint: call "
                 "MPI_Finalize only after the last use of Taut.");
}

template <class Bytes, class Visit>
void in_pieces(Bytes bytes, const Visit& visit) {
  for (size_t at = 0; at < bytes.size(); at += piece_bytes)
    visit(bytes.data() + at, static_cast<int>(std::min(piece_bytes, bytes.size() - at)));
}

// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it knows no way to end a request but MPI_Wait.
class Mpi final : public Network {
 public:
  Mpi() : is_own_(!query(MPI_Initialized)) {
    require_open();
    int level = 0;
    if (!is_own_) MPI_Query_thread(&level);
    require<UnsupportedError>(is_own_ || level >= MPI_THREAD_SERIALIZED,
                              "MPI was started for one thread, but Taut calls it from its own\n  "
                              "hint: ask MPI_Init_thread for MPI_THREAD_MULTIPLE.");
    call([&] {
      if (is_own_) MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &level);
      MPI_Comm_dup(MPI_COMM_WORLD, &world_);
      MPI_Comm_set_errhandler(world_, MPI_ERRORS_ARE_FATAL);
      MPI_Comm_rank(world_, &rank_);
      MPI_Comm_size(world_, &size_);
    });
    require<UnsupportedError>(level >= MPI_THREAD_FUNNELED,
                              "this MPI does not support processes with several threads");
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  int64_t start(Collective kind, const Ints& ranks, Backend& backend, std::byte* data,
                const TensorType& type) override {
    return worker_.start([this, kind, &ranks, &backend, data, &type] {
      const Group group = group_of(ranks);
      // The blocking calls have the better algorithms, but spin until all have arrived.
      MPI_Request arrival = MPI_REQUEST_NULL;
      MPI_Ibarrier(group.communicator, &arrival);
      finish(arrival);
      kind == Collective::sum       ? sum(group, backend, data, type)
      : kind == Collective::scatter ? scatter(group, backend, data, type)
                                    : gather(group, backend, data, type);
    });
  }

  void wait(int64_t ticket) override {
    is_awaited_ = true;
    worker_.wait(ticket);
    is_awaited_ = false;
  }

  bool exchange(int peer, const std::vector<std::string_view>& sent,
                const std::vector<std::span<char>>& received) override {
    call([&] {
      std::vector<MPI_Request> sends;
      for (const std::string_view bytes : sent) {
        in_pieces(bytes, [&](const char* piece, int count) {
          MPI_Isend(piece, count, MPI_BYTE, peer, data_tag, world_, &sends.emplace_back());
        });
      }
      for (const std::span<char> bytes : received)
        in_pieces(bytes, [&](char* piece, int count) { receive(peer, piece, count); });
      for (MPI_Request& send : sends) finish(send);
    });
    return !ended_.contains(peer);
  }

  void end_exchanges(const Ints& peers) override {
    if (peers.empty()) return;
    call([&] {
      std::vector<MPI_Request> sends;
      for (const int64_t peer : peers)
        MPI_Isend(nullptr, 0, MPI_BYTE, static_cast<int>(peer), end_tag, world_,
                  &sends.emplace_back());
      poll([&] {
        for (const int64_t peer : peers) discard_from(static_cast<int>(peer));
        return ended_.size() == peers.size();
      });
      for (MPI_Request& send : sends) finish(send);
      ended_.clear();
    });
  }

  std::vector<std::string> all_gather(const std::string& message) override {
    std::vector<int> sizes(size_), starts(size_);
    std::string all;
    call([&] {
      const auto size = static_cast<int>(message.size());
      MPI_Request request = MPI_REQUEST_NULL;
      MPI_Iallgather(&size, 1, MPI_INT, sizes.data(), 1, MPI_INT, world_, &request);
      finish(request);
      std::exclusive_scan(sizes.begin(), sizes.end(), starts.begin(), 0);
      all.resize(starts.back() + sizes.back());
      MPI_Allgatherv(message.data(), size, MPI_BYTE, all.data(), sizes.data(), starts.data(),
                     MPI_BYTE, world_);
    });
    std::vector<std::string> messages(size_);
    for (int i = 0; i < size_; ++i) messages[i] = all.substr(starts[i], sizes[i]);
    return messages;
  }

  void broadcast(std::span<char> bytes, int root) override {
    call([&] {
      in_pieces(bytes,
                [&](char* piece, int count) { MPI_Bcast(piece, count, MPI_BYTE, root, world_); });
    });
  }

  bool is_open() override { return !query(MPI_Finalized); }

  void close() override {
    if (is_own_) call(MPI_Finalize);
  }

  // Only the worker may call MPI. If it stays busy, the launcher sees this rank fail.
  [[noreturn]] void abort() override {
    worker_.start([this] { MPI_Abort(world_, EXIT_FAILURE); });
    std::this_thread::sleep_for(std::chrono::seconds(5));
    std::_Exit(EXIT_FAILURE);
  }

 private:
  struct Group {
    MPI_Comm communicator = MPI_COMM_NULL;
    int rank = 0, size = 0;
  };

  void call(const std::function<void()>& job) {
    require_open();
    wait(worker_.start(job));
  }

  /// A long wait sleeps, which leaves the core to the kernels and to other ranks.
  void poll(const std::function<bool()>& is_done) const {
    using namespace std::chrono_literals;
    const auto patience = std::chrono::steady_clock::now() + 2ms;
    while (!is_done()) {
      const bool is_eager = is_awaited_ && std::chrono::steady_clock::now() < patience;
      is_eager ? std::this_thread::yield() : std::this_thread::sleep_for(100us);
    }
  }

  MPI_Status finish(MPI_Request& request) const {
    MPI_Status status{};
    poll([&] {
      int is_done = 0;
      MPI_Test(&request, &is_done, &status);
      return is_done != 0;
    });
    return status;
  }

  void receive(int peer, char* piece, int count) {
    if (ended_.contains(peer)) return;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Irecv(piece, count, MPI_BYTE, peer, MPI_ANY_TAG, world_, &request);
    if (finish(request).MPI_TAG == end_tag) ended_.insert(peer);
  }

  void discard_from(int peer) {
    int has_come = 0, count = 0;
    MPI_Status status{};
    MPI_Iprobe(peer, MPI_ANY_TAG, world_, &has_come, &status);
    if (has_come == 0) return;
    MPI_Get_count(&status, MPI_BYTE, &count);
    staged_.resize(std::max<size_t>(staged_.size(), count));
    receive(peer, staged_.data(), count);
  }

  /// Only the group's members take part in making its communicator.
  Group group_of(const Ints& ranks) {
    Group& group = groups_[ranks];
    if (group.size > 0) return group;
    const std::vector<int> members(ranks.begin(), ranks.end());
    group.size = static_cast<int>(members.size());
    MPI_Group all = MPI_GROUP_NULL, some = MPI_GROUP_NULL;
    MPI_Comm_group(world_, &all);
    MPI_Group_incl(all, group.size, members.data(), &some);
    MPI_Comm_create_group(world_, some, end_tag + 1, &group.communicator);
    MPI_Comm_rank(group.communicator, &group.rank);
    MPI_Group_free(&some);
    MPI_Group_free(&all);
    return group;
  }

  static MPI_Datatype type_for(DType dtype) { return dtype == DType::f32 ? MPI_FLOAT : MPI_DOUBLE; }

  static void sum(const Group& group, Backend& backend, std::byte* data, const TensorType& type) {
    visit_on_host(backend, data, type.byte_size(), Access::update, [&](auto piece, int64_t) {
      MPI_Allreduce(MPI_IN_PLACE, piece.data(),
                    static_cast<int>(std::ssize(piece) / size_of(type.dtype)), type_for(type.dtype),
                    MPI_SUM, group.communicator);
    });
  }

  void scatter(const Group& group, Backend& backend, std::byte* data, const TensorType& type) {
    in_columns(group, type, [&](int64_t row_bytes, int64_t first, int width) {
      for (int64_t row = 0; row < group.size; ++row) {
        visit_on_host(backend, data + row * row_bytes + first, width, Access::read,
                      [&](auto part, int64_t) { std::ranges::copy(part, &staged_[row * width]); });
      }
      const std::vector<int> counts(group.size, width / static_cast<int>(size_of(type.dtype)));
      std::byte* const own = data + group.rank * row_bytes + first;
      visit_on_host(backend, own, width, Access::write, [&](auto part, int64_t) {
        MPI_Reduce_scatter(staged_.data(), part.data(), counts.data(), type_for(type.dtype),
                           MPI_SUM, group.communicator);
      });
    });
  }

  void gather(const Group& group, Backend& backend, std::byte* data, const TensorType& type) {
    in_columns(group, type, [&](int64_t row_bytes, int64_t first, int width) {
      std::byte* const own = data + group.rank * row_bytes + first;
      visit_on_host(backend, own, width, Access::read, [&](auto part, int64_t) {
        MPI_Allgather(part.data(), width, MPI_BYTE, staged_.data(), width, MPI_BYTE,
                      group.communicator);
      });
      for (int64_t row = 0; row < group.size; ++row)
        backend.upload(&staged_[row * width], data + row * row_bytes + first, width);
    });
  }

  /// Calls visit(row_bytes, first, width) for so few columns at a time that `staged_` holds them of
  /// all rows.
  void in_columns(const Group& group, const TensorType& type,
                  const std::function<void(int64_t, int64_t, int)>& visit) {
    const int64_t row_bytes = type.byte_size() / group.size;
    const int64_t step = round_up(staging_bytes / group.size, sizeof(double));
    staged_.resize(std::max(std::ssize(staged_), std::min(step, row_bytes) * group.size));
    for (int64_t first = 0; first < row_bytes; first += step)
      visit(row_bytes, first, static_cast<int>(std::min(step, row_bytes - first)));
  }

  bool is_own_;
  MPI_Comm world_ = MPI_COMM_NULL;
  int rank_ = 0, size_ = 1;
  std::map<Ints, Group> groups_;
  /// The peers that have ended their exchanges.
  std::set<int> ended_;
  std::vector<char> staged_;
  std::atomic<bool> is_awaited_ = false;
  Worker worker_;
};
// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)

}  // namespace

bool Network::is_launched() { return find_launch() || query(MPI_Initialized); }

void Network::require_support() {}

Network& Network::get() {
  // This comes first, because an MPI that starts alone rewrites the launcher's variables.
  static const std::optional<Launch> launch = find_launch();
  // It is never destroyed, since the ranks reach one more barrier at exit.
  static Mpi& mpi = *new Mpi;
  if (launch) require_all_joined(*launch, mpi.size());
  return mpi;
}

#else

bool Network::is_launched() {
  // Without MPI, nothing can tell the first of several ranks from the only one.
  return find_launch().has_value();
}

void Network::require_support() { get(); }

Network& Network::get() {
  fail<UnsupportedError>(
      "this build of Taut has no MPI, so it cannot train on several ranks\n  hint: install MPI "
      "(libopenmpi-dev on Debian), and build Taut again.");
}

#endif

}  // namespace taut
