// Random modules, run by the real planner and executor with kernels that hash their operands.

#include "support/modules.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>

#include "compile/emit.hpp"
#include "runtime/executor.hpp"
#include "runtime/programs.hpp"

namespace taut {
namespace {

using memory::Module;
using memory::Operation;
using memory::Procedure;
using Kind = Operation::Kind;

/// Every operand's every element shows in every result.
void hash_into(int64_t modulus, const std::vector<Ints>& operands, std::vector<Ints>& results) {
  uint64_t hash = 1;
  for (const Ints& operand : operands) {
    for (const int64_t element : operand) hash = hash * 1'000'000'007 + element;
  }
  for (Ints& result : results) {
    for (int64_t& element : result) {
      hash = hash * 6364136223846793005 + 1;
      element = static_cast<int64_t>((hash >> 33) % modulus);
    }
  }
}

/// What a module means: every tensor is a value of its own, and every copy is real.
struct ByValue {
  /// Takes and returns all the tensors of a graph.
  std::vector<Ints> run(const Procedure& graph, std::vector<Ints> tensors) const {
    for (const Operation& op : graph.ops) {
      std::vector<Ints> operands, results;
      for (const int tensor : op.operands) operands.push_back(tensors[tensor]);
      for (const int tensor : op.results) results.emplace_back(graph.tensors[tensor].bytes / 8);
      if (op.kind == Kind::kernel) {
        hash_into(op.code, operands, results);
      } else if (op.kind == Kind::loop) {
        for (int64_t trip = 0; trip < tensors[op.operands[0]][0] && operands[1][0] != 0; ++trip) {
          operands[0] = {trip};
          std::vector<Ints> arguments = operands;
          std::ranges::copy(call(op.callees[0], arguments), operands.begin() + 1);
        }
        results = {operands.begin() + 2, operands.end()};
      } else if (op.kind == Kind::branch) {
        std::vector<Ints> arguments(operands.begin() + 1, operands.end());
        results = call(op.callees[operands[0][0] != 0 ? 0 : 1], arguments);
      } else {
        results = call(op.callees[0], operands);
        for (const int i : op.modified) tensors[op.operands[i]] = operands[i];
      }
      for (size_t i = 0; i < op.results.size(); ++i) tensors[op.results[i]] = results[i];
    }
    return tensors;
  }

  /// Leaves the inputs' final values in `arguments`.
  std::vector<Ints> call(int callee, std::vector<Ints>& arguments) const {
    const Procedure& graph = module.graphs[callee];
    std::vector<Ints> tensors(graph.tensors.size()), results;
    for (size_t i = 0; i < arguments.size(); ++i) tensors[graph.inputs[i]] = arguments[i];
    tensors = run(graph, tensors);
    for (size_t i = 0; i < arguments.size(); ++i) arguments[i] = tensors[graph.inputs[i]];
    for (const int output : graph.outputs) results.push_back(tensors[output]);
    return results;
  }

  const Module& module;
};

class HashingBackend final : public Backend {
 public:
  DeviceMemory allocate(int64_t bytes) override {
    const auto memory = std::make_shared<std::vector<std::byte>>(bytes + 1);
    return {memory, memory->data()};
  }
  void upload(const void* host, std::byte* device, int64_t bytes) override {
    std::memcpy(device, host, bytes);
  }
  void download(const std::byte* device, void* host, int64_t bytes) override {
    std::memcpy(host, device, bytes);
  }
  void copy(const std::byte* from, std::byte* to, int64_t bytes) override {
    std::memcpy(to, from, bytes);
    copied_bytes += bytes;
  }
  void fill(std::byte* to, int64_t bytes, int64_t pattern) override {
    upload(Ints(bytes / 8 + 1, pattern).data(), to, bytes);
  }
  bool shares_host_memory() const override { return true; }
  void launch(const Kernel& kernel, const Addresses& at) override { kernel.run(at); }
  Status synchronize() override { return {}; }
  FusionLimits fusion_limits() const override { return {}; }
  bool has_fast_products(DType) const override { return false; }
  bool is_faster_in_f32(const Node&) const override { return false; }
  double estimate_seconds(const Node&) override { return 0; }
  bool takes_epilogue(const Node&) const override { return false; }
  void execute(const std::function<void()>& steps) override { steps(); }
  Kernel kernel_for(const Node&, const std::vector<Ints>&, bool, int64_t) override { return {}; }

  /// Not a copy: the shape holds the modulus, and the strides the operands' and results' sizes.
  Kernel copy_kernel(const TensorType& type, const Ints& from, const Ints& to) override {
    const auto run = [=, this](const Addresses& at) {
      std::vector<Ints> operands(from.size()), results(to.size());
      for (size_t i = 0; i < from.size(); ++i) {
        operands[i].assign(at.in<int64_t>(i), at.in<int64_t>(i) + from[i] / 8);
      }
      for (size_t i = 0; i < to.size(); ++i) results[i].resize(to[i] / 8);
      hash_into(type.shape[0], operands, results);
      for (size_t i = 0; i < to.size(); ++i) upload(results[i].data(), at.results[i], to[i]);
    };
    return {.operand_strides = std::vector<Ints>(from.size()), .result_strides = {to}, .run = run};
  }

  int64_t copied_bytes = 0;
};

void assign_kernels(Module& module, KernelTable& kernels) {
  using Source = KernelTable::Argument::Source;
  for (Procedure& graph : module.graphs) {
    for (Operation& op : graph.ops) {
      if (op.kind != Kind::kernel) continue;
      KernelTable::Invocation invocation;
      const auto pass = [&](const memory::TensorList& tensors, Source source) {
        Ints sizes;
        for (const int tensor : tensors) {
          invocation.arguments.push_back({source, static_cast<int>(sizes.size())});
          sizes.push_back(graph.tensors[tensor].bytes);
        }
        return sizes;
      };
      const Ints from = pass(op.operands, Source::operand), to = pass(op.results, Source::result);
      invocation.kernel = kernels.copy_kernel({DType::u8, {op.code}}, from, to, /*may_share=*/true);
      op.code = kernels.code_for(invocation);
    }
  }
}

/// The table takes each kernel for a copy, but the executor must know what it really writes.
void declare_results(Kernel& kernel) {
  kernel.result_types.clear();
  for (const int64_t bytes : kernel.result_strides[0])
    kernel.result_types.push_back({DType::u8, {bytes}});
}

/// Runs a module in a poisoned arena and compares it with ByValue. Returns the bytes it copied.
int64_t expect_results_by_value(const Module& source,
                                const experimental::CompilerOptions& options) {
  HashingBackend backend;
  KernelTable kernels(backend, true);
  Module module = source;
  assign_kernels(module, kernels);
  const memory::PlannedModule planned = plan(module, options);
  EXPECT_EQ(flatten_parts(planned), flatten_schedule(planned));

  const Procedure& main = source.graphs[0];
  std::vector<Ints> given(main.tensors.size());
  for (size_t i = 0; i < given.size(); ++i) given[i].resize(main.tensors[i].bytes / 8);
  hash_into(1000, {}, given);
  const auto tensor = [&](int i) { return Tensor({std::ssize(given[i])}, given[i]); };

  Executor executor(backend);
  executor.poison_arena = true;
  Program program = {.plan = {.arena_bytes = planned.layout.arena_bytes()}};
  for (int i = 0; i < std::ssize(given) && main.tensors[i].external >= 0; ++i) {
    program.state.push_back({std::to_string(i), {type_of(tensor(i))}});
    executor.state().write(std::to_string(i), tensor(i));
  }
  const std::vector<Location> at = emit_blocks(planned, kernels, {step::TripCounts()}, program);
  change_kernels(program, declare_results);
  std::vector<Tensor> inputs;
  for (const int i : main.inputs) {
    program.inputs.push_back({"", type_of(inputs.emplace_back(tensor(i))), at[i]});
  }
  for (const int i : main.outputs) program.outputs.push_back({"", type_of(tensor(i)), at[i]});
  const std::vector<Tensor> outputs = executor.run(program, executor.bind(program), inputs);

  const std::vector<Ints> expected = ByValue{source}.run(main, given);
  for (size_t i = 0; i < outputs.size(); ++i) {
    EXPECT_EQ(to_ints(outputs[i]), expected[main.outputs[i]]) << "output " << i;
  }
  for (size_t i = 0; i < program.state.size(); ++i) {
    EXPECT_EQ(to_ints(executor.state().read(std::to_string(i))), expected[i]) << "state " << i;
  }
  return backend.copied_bytes;
}

TEST(Modules, RandomOnesKeepTheirMeaningUnderEveryOption) {
  using enum memory::CopyStrategy;
  for (uint32_t seed = 0; seed < 400; ++seed) {
    const Module module = memory::random_module(seed);
    for (int choice = 0; choice < 8; ++choice) {
      SCOPED_TRACE(fmt::format("seed {}, choice {}", seed, choice));
      ASSERT_NO_THROW(
          expect_results_by_value(module, {.outline = (choice & 1) != 0,
                                           .copies = choice & 2 ? just_in_time : on_enter_and_exit,
                                           .share_buffers = (choice & 4) != 0}));
      if (HasFailure()) return;
    }
  }
}

TEST(Modules, SharingTurnsCopiesIntoRebindings) {
  Module module = memory::parse_module(
      "main(x,w,v){a=f(x,&w); b=f(a,&v); ret b,w,v} f(x,w){h=x*w; u:w=w+h; y=g(h); ret y}"
      "g(a){t=a+a; ret t}");
  for (Procedure& graph : module.graphs) {
    for (Operation& op : graph.ops) op.code = 1000;
  }
  EXPECT_EQ(expect_results_by_value(module, {}), 0);
  EXPECT_EQ(expect_results_by_value(module, {.share_buffers = false}), 12 * 128);
}

}  // namespace
}  // namespace taut
