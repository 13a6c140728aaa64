#include "support/guarded.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <deque>

#include "backend/backend.hpp"
#include "backend/layout.hpp"
#include "cpu/backend.hpp"
#include "cpu/strided_copy.hpp"
#include "ir/evaluate.hpp"
#include "ir/text.hpp"
#include "support/graphs.hpp"

namespace taut {
namespace {

/// A buffer that starts or ends at a guard, as nearly as its alignment allows. It and the rest of
/// its pages are filled with NaN, so a stray read shows in the result.
class Guarded {
 public:
  Guarded(int64_t bytes, std::mt19937& random)
      : bytes_(bytes),
        room_(round_up(bytes, sysconf(_SC_PAGESIZE))),
        mapping_(static_cast<std::byte*>(
            mmap(nullptr, room_ + 2 * guard_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0))),
        offset_(random_below(4, random) == 0 ? 0 : room_ - round_up(bytes, 64)) {
    mprotect(pages(), room_, PROT_READ | PROT_WRITE);
    std::memset(pages(), canary, room_);
  }
  Guarded(const Guarded&) = delete;
  Guarded& operator=(const Guarded&) = delete;
  ~Guarded() { munmap(mapping_, room_ + 2 * guard_bytes); }

  std::byte* data() const { return pages() + offset_; }
  void forbid_writing() const { mprotect(pages(), room_, PROT_READ); }
  bool has_its_canaries() const {
    static const std::vector<unsigned char> page(sysconf(_SC_PAGESIZE), canary);
    return std::memcmp(pages(), page.data(), offset_) == 0 &&
           std::memcmp(data() + bytes_, page.data(), room_ - offset_ - bytes_) == 0;
  }

 private:
  static constexpr int64_t guard_bytes = 4 << 20;
  static constexpr int canary = 0xff;

  std::byte* pages() const { return mapping_ + guard_bytes; }

  int64_t bytes_, room_;
  std::byte* mapping_;
  int64_t offset_;
};

int64_t number_in(const char* variable, int64_t otherwise) {
  const char* text = std::getenv(variable);
  return text ? std::stoll(text) : otherwise;
}

std::array<char, 64> crash_message;

void name_the_seed(int signal) {
  std::ignore = write(STDERR_FILENO, crash_message.data(), std::strlen(crash_message.data()));
  std::signal(signal, SIG_DFL);  // The instruction faults again, and ends the process.
}

/// Multiples of 1/8 below 2, which every precision holds and sums exactly.
Tensor exact_tensor(const TensorType& type, std::mt19937& random) {
  Tensor tensor(DType::f32, type.shape);
  const MutableElements elements(tensor);
  for (int64_t i = 0, size = tensor.size(); i < size; ++i)
    elements.set_real(i, static_cast<double>(random() % 31) / 8 - 1.875);
  return tensor;
}

}  // namespace

void for_each_seed(int64_t count, const std::function<void(std::mt19937&)>& test) {
  struct sigaction action = {}, previous = {};
  action.sa_handler = name_the_seed;
  sigaction(SIGSEGV, &action, &previous);
  const int64_t first = number_in("TAUT_SWEEP_SEED", 0);
  const int64_t end = first + number_in("TAUT_SWEEP_DRAWS", count);
  for (int64_t seed = first; seed < end && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(fmt::format("TAUT_SWEEP_SEED={}", seed));
    *fmt::format_to(crash_message.data(), "a stray access with TAUT_SWEEP_SEED={}\n", seed) = 0;
    std::mt19937 random(seed);
    test(random);
  }
  sigaction(SIGSEGV, &previous, nullptr);
}

testing::AssertionResult matches_when_guarded(Node& node, Evaluator& value_of, int threads,
                                              std::mt19937& random) {
  const auto failure = [&](std::string_view what) {
    return testing::AssertionFailure() << what << ", on " << threads << " thread(s)\n"
                                       << print(*node.graph);
  };
  std::vector<Ints> offered;
  for (const Value x : node.operands) {
    Ints order = indices_up_to(x.rank());
    if (x.rank() >= 2 && random_below(2, random) == 0) std::swap(order.end()[-2], order.back());
    offered.push_back(dense_strides(x.shape(), order));
  }
  const std::unique_ptr<Backend> backend = make_cpu_backend(threads);
  const Kernel kernel = backend->kernel_for(node, offered, random_below(4, random) == 0, INT64_MAX);
  if (kernel.is_reference) return failure("it has no kernel");

  const auto copy = [&](const TensorType& type, const void* from, const Ints& from_strides,
                        void* to, const Ints& to_strides) {
    cpu::StridedCopy(type, from_strides, to_strides, cpu::Threads(1))(
        static_cast<const std::byte*>(from), static_cast<std::byte*>(to));
  };
  std::deque<Guarded> buffers;
  std::vector<std::byte*> operands, results;
  for (size_t i = 0; i < node.operands.size(); ++i) {
    const Value x = node.operands[i];
    operands.push_back(buffers.emplace_back(x.type().byte_size(), random).data());
    copy(x.type(), value_of(x).data(), row_major_strides(x.shape()), operands[i],
         kernel.operand_strides[i]);
    buffers.back().forbid_writing();
  }
  for (const TensorType& type : node.types)
    results.push_back(buffers.emplace_back(type.byte_size(), random).data());
  const Guarded &packed = buffers.emplace_back(kernel.packing ? kernel.packing->bytes : 0, random),
                &scratch = buffers.emplace_back(kernel.scratch_bytes, random);
  backend->execute([&] {
    if (kernel.packing) {
      std::memset(packed.data(), 0, kernel.packing->bytes);
      kernel.packing->run(operands[1], packed.data());
      packed.forbid_writing();
      operands[1] = packed.data();
    }
    kernel.run({operands.data(), results.data(), scratch.data()});
  });
  if (!std::ranges::all_of(buffers, &Guarded::has_its_canaries))
    return failure("it writes outside its memory");

  for (const Value y : node.results()) {
    Tensor found(y.dtype(), y.shape());
    copy(y.type(), results[y.index()], kernel.result_strides[y.index()], found.mutable_data(),
         row_major_strides(y.shape()));
    // One wrong term of a product is at least 1/64. Only Winograd's method rounds at all.
    const testing::AssertionResult verdict = are_close({found}, {value_of(y)}, 1e-4);
    if (!verdict) return failure(verdict.message());
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult matches_when_guarded(const Op& product, const Types& operands, DType dtype,
                                              int threads, std::mt19937& random) {
  const Graph graph = graph_of(operands, [&](const Values& x) {
    return dtype == DType::f32 ? x[0].graph().add(product, x).results() : mixed(dtype, product, x);
  });
  const std::vector inputs = {exact_tensor(operands[0], random), exact_tensor(operands[1], random)};
  Evaluator value_of = evaluator_for(graph, inputs);
  return matches_when_guarded(graph.outputs[0].value.node(), value_of, threads, random);
}

}  // namespace taut
