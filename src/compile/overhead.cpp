#include "compile/overhead.hpp"

#include <algorithm>

#include "base/elements.hpp"
#include "base/mapped_file.hpp"
#include "compile/costs.hpp"
#include "ops/constant.hpp"

namespace taut {
namespace {

constexpr int64_t kib = 1 << 10, mib = 1 << 20;

// The pages of Taut's and the system's libraries, and the heap of a job with no nodes.
constexpr int64_t code_bytes = 20 * mib;
// The buffers and the touched pages of whichever file is being read or written.
constexpr int64_t stream_bytes = 6 * mib;

// The model lies in memory up to three times: the caller's, the session's and that of an export.
constexpr int64_t model_copies = 3;
constexpr int64_t per_entry = 400, per_attribute = 200;

// The compiler's peak, for each node that is imported, kernel call, and tensor of state.
constexpr int64_t compiler_per_node = 1 * kib, compiler_per_step = 3 * kib,
                  compiler_per_state = 1 * kib;
// A search holds its best program and up to three graphs beside the one that it is compiling.
constexpr int64_t search_factor = 3;
// The same counts for a finished program.
constexpr int64_t program_per_step = 1 * kib, program_per_state = 300;

int64_t heap_bytes_of(const Tensor& x) { return is_mapped(bytes_of(x)) ? 0 : x.byte_size(); }

/// Adds up the structs and texts of a model, which each copy repeats, and the tensors that are not
/// mapped, which the copies share.
struct ModelSize {
  void add(const std::string& text) { own += 32 + std::ssize(text); }
  void add(const onnx::ValueInfo& value) { add(value.name), add(value.type), add(value.unknown); }
  void add(const onnx::Initializer& tensor) {
    own += per_entry, add(tensor.name), add(tensor.unknown);
    if (const auto* values = std::get_if<Tensor>(&tensor.content)) shared += heap_bytes_of(*values);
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

  int64_t own = 0, shared = 0;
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

int64_t session_bytes(const onnx::Model& model) {
  ModelSize size;
  size.add(model.graph);
  for (const onnx::Function& function : model.functions) size.add(function.nodes);
  return code_bytes + model_copies * size.own + size.shared;
}

int64_t cached_bytes(const Program& program) {
  return program_per_step * program.plan.steps + program_per_state * std::ssize(program.state) +
         folded_bytes(program) + program.table_bytes;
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
  state_bytes_ = plain.plan.weight_bytes + plain.plan.state_bytes;
  // A batch is read, converted and padded, and results are copied out and then joined.
  batch_bytes_ = 3 * bytes_of(plain.inputs) + 2 * bytes_of(plain.outputs);
  folded_bytes_ = folded_bytes(plain);
  kernel_bytes_ = plain.plan.overhead_bytes;
  program_bytes_ = cached_bytes(plain) - plain.table_bytes;
  if (std::getenv("TAUT_COUNTS"))
    fmt::print(
        stderr,
        "COUNTS nodes {} steps {} states {} tables {} folded {} kernel {} batch {} session {}\n",
        imported_nodes_, steps_, states_, table_bytes_, folded_bytes_, kernel_bytes_, batch_bytes_,
        budget_.session_bytes);
}

int64_t Overhead::beside_run() const {
  return budget_.session_bytes + stream_bytes + least_cache_bytes + batch_bytes_ +
         2 * program_bytes_;
}

int64_t Overhead::compiler_bytes(bool searches) const {
  const int64_t once = compiler_per_node * imported_nodes_ + compiler_per_step * steps_ +
                       compiler_per_state * states_ + table_bytes_ + 2 * folded_bytes_;
  return (searches ? search_factor : 1) * once + (searches ? 2 : 1) * kernel_bytes_;
}

int64_t Overhead::compiling_peak(bool searches) const {
  const int64_t state = searches && budget_.may_offload ? 0 : state_bytes_;
  return budget_.session_bytes + least_cache_bytes + batch_bytes_ + state +
         compiler_bytes(searches);
}

}  // namespace taut
