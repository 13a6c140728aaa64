#include "compile/overhead.hpp"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "base/elements.hpp"
#include "base/mapped_file.hpp"
#include "compile/budget.hpp"
#include "compile/costs.hpp"
#include "ops/constant.hpp"

namespace taut {
namespace {

constexpr int64_t kib = 1 << 10, mib = 1 << 20;

// The pages of Taut's and the system's libraries, and the heap of a job with a small model.
constexpr int64_t code_bytes = 22 * mib, small_model_bytes = 512 * kib;
// The buffers and the touched pages of whichever file is being read or written.
constexpr int64_t stream_bytes = 6 * mib;

// The model's structs, for each node or tensor and for each attribute.
constexpr int64_t per_entry = 400, per_attribute = 200;

// The compiler's peak, for each node that is imported, kernel call, and tensor of state.
constexpr int64_t compiler_per_node = 768, compiler_per_step = 2304, compiler_per_state = 768;
// A search holds its best program and up to three graphs beside the one that it is compiling.
constexpr int64_t search_factor = 3;
// What outlives one search pins pages of the heap, in which the next may not find room.
constexpr int64_t most_pinned_bytes = 4 * mib;
// A search that cuts weights into slices makes nodes and transfers for each.
constexpr int64_t search_per_slice = 100 * kib;
// The planner's data for a finished program, and a kernel with what its code has captured.
constexpr int64_t schedule_per_step = 600, schedule_per_state = 400, per_kernel = 2 * kib;

int64_t heap_bytes_of(const Tensor& x) { return is_mapped(bytes_of(x)) ? 0 : x.byte_size(); }

/// Adds up the structs and texts of a model, which each copy repeats, and the tensors that are not
/// mapped, which the copies share.
struct ModelSize {
  void add(const std::string& text) { own += 32 + std::ssize(text); }
  void add(const onnx::ValueInfo& value) { add(value.name), add(value.type), add(value.unknown); }
  void add(const onnx::Initializer& tensor) {
    own += per_entry, add(tensor.name), add(tensor.unknown);
    const auto* values = std::get_if<Tensor>(&tensor.content);
    if (values && heap_bytes_of(*values) > 0 && seen.insert(values->data()).second)
      shared += values->byte_size();
  }
  void add(const onnx::Node& node) {
    own += per_entry, add(node.name), add(node.inputs), add(node.outputs), add(node.unknown);
    for (const onnx::Attribute& attribute : node.attributes) {
      own += per_attribute;
      std::visit([&](const auto& value) { this->add(value); }, attribute.value);
    }
  }
  void add(const onnx::Graph& graph) {
    add(graph.nodes), add(graph.initializers), add(graph.inputs), add(graph.value_infos);
  }
  template <class T>
  void add(const std::vector<T>& list) {
    for (const T& item : list) add(item);
  }
  void add(const auto& scalar) { own += sizeof(scalar); }

  void add(const onnx::Model& model) {
    add(model.graph);
    for (const onnx::Function& function : model.functions) add(function.nodes);
  }

  int64_t own = 0, shared = 0;
  std::unordered_set<const void*> seen;
};

int64_t bytes_of(const std::vector<Program::Port>& ports) {
  int64_t bytes = 0;
  for (const Program::Port& port : ports) bytes += port.type.byte_size();
  return bytes;
}

int64_t folded_bytes(const Program& program) {
  int64_t bytes = 0;
  for (const auto& [offset, value] : *program.constants) bytes += heap_bytes_of(value);
  return bytes;
}

}  // namespace

void count_model(const onnx::Model& source, const onnx::Model& model, Budget& budget) {
  ModelSize size;
  // The tensors of a model that lies in memory are the caller's.
  size.add(source);
  size.own = size.shared = 0;
  size.add(model);
  budget.graph_bytes = size.own;
  // The caller may still hold the model of which the session has a copy.
  budget.session_bytes +=
      code_bytes + std::max(2 * size.own + size.shared - small_model_bytes, int64_t{0});
}

int64_t cached_bytes(const Program& program) {
  constexpr int64_t per_block = 64, per_state = sizeof(Program::State) + 128;
  int64_t bytes = per_state * std::ssize(program.state);
  std::set<const Kernel*> kernels;
  for (const auto& [steps, deaths] : program.blocks) {
    bytes += per_block + sizeof(Block::Death) * deaths.size();
    for (const Step& each : steps) {
      bytes += sizeof(Step) + per_block;
      if (const auto* bind = std::get_if<step::Bind>(&each))
        bytes += sizeof(Location) * bind->to.size();
      if (const auto* run = std::get_if<step::Run>(&each)) {
        bytes += sizeof(Location) * run->locations.size() + run->name.size();
        kernels.insert(run->kernel.get());
      }
    }
  }
  if (program.plan.internals) {
    const int64_t transfers = 2 * std::ssize(program.spills.transfers);
    bytes += schedule_per_step * (program.plan.steps + transfers) +
             schedule_per_state * std::ssize(program.state);
  }
  return bytes + per_kernel * std::ssize(kernels) + folded_bytes(program) + program.table_bytes;
}

Overhead::Overhead(const Budget& budget, const Graph& graph) : budget_(budget) {
  for_each_node(graph, [&](const Node& node) {
    ++imported_nodes_;
    if (const auto* constant = node.op.as<Constant>())
      table_bytes_ += heap_bytes_of(constant->value);
  });
}

void Overhead::count(const Program& plain) {
  steps_ = plain.plan.steps, states_ = std::ssize(plain.state);
  weight_bytes_ = plain.plan.weight_bytes;
  state_bytes_ = plain.plan.weight_bytes + plain.plan.state_bytes;
  // A batch is read, converted and padded, and results are copied out and then joined.
  batch_bytes_ = 3 * bytes_of(plain.inputs) + 2 * bytes_of(plain.outputs);
  folded_bytes_ = folded_bytes(plain);
  kernel_bytes_ = plain.plan.overhead_bytes;
  program_bytes_ = cached_bytes(plain) - plain.table_bytes - folded_bytes_;
}

int64_t Overhead::beside_run() const {
  if (budget_.is_on_device) return budget_.session_bytes;
  // Savings make a program longer, and its blocks pin pages of the heap that compiling has freed.
  return budget_.session_bytes + stream_bytes + least_cache_bytes + batch_bytes_ + folded_bytes_ +
         2 * program_bytes_;
}

int64_t Overhead::one_compilation() const {
  return compiler_per_node * imported_nodes_ + compiler_per_step * steps_ +
         compiler_per_state * states_ + table_bytes_ + 2 * folded_bytes_;
}

int64_t Overhead::pinned_by_search() const {
  if (budget_.is_on_device) return 0;
  // What a small graph leaves lies within the bytes for the code.
  return std::clamp<int64_t>(one_compilation() / 2 - mib, 0, most_pinned_bytes);
}

int64_t Overhead::compiler_bytes(bool searches) const {
  if (budget_.is_on_device) return 0;
  const int64_t once = one_compilation();
  if (!searches) return once + kernel_bytes_;
  const int64_t slices = most_weight_slices(weight_bytes_, budget_.may_offload);
  return search_factor * once + std::min(2 * once, most_pinned_bytes) + 2 * kernel_bytes_ +
         search_per_slice * slices;
}

int64_t Overhead::compiling_peak(bool searches) const {
  if (budget_.is_on_device) return 0;
  // Writing a model also takes the arena's place, for a copy of the graph and its encoding.
  const int64_t writer_bytes = 2 * budget_.graph_bytes;
  const int64_t state = searches && budget_.may_offload ? 0 : state_bytes_;
  return budget_.session_bytes + least_cache_bytes + batch_bytes_ + state +
         std::max(compiler_bytes(searches), writer_bytes);
}

}  // namespace taut
