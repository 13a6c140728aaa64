#include "support/runner.hpp"

#include <optional>
#include <string>

#include "compile/assemble.hpp"
#include "cpu/backend.hpp"
#include "ir/rewrite.hpp"
#include "runtime/executor.hpp"

namespace taut {

struct Runner::Impl {
  explicit Impl(std::shared_ptr<Backend> own) : backend(std::move(own)), executor(*backend) {}

  std::shared_ptr<Backend> backend;
  Executor executor;
  Program program;
  /// By input; nothing for data.
  std::vector<std::optional<std::string>> state_names;
};

Runner::Runner(const Graph& graph, int threads)
    : Runner(graph, threads, [&](Backend& backend) { return assemble(copy_of(graph), backend); }) {}

Runner::Runner(const Graph& graph, int threads, const std::function<Program(Backend&)>& compile)
    : Runner(graph, make_cpu_backend(threads), compile) {}

Runner::Runner(const Graph& graph, std::shared_ptr<Backend> backend,
               const std::function<Program(Backend&)>& compile)
    : impl_(std::make_unique<Impl>(std::move(backend))) {
  for (const Value input : graph.inputs()) {
    const bool is_state = input.defined_by<Input>()->role != Role::data;
    impl_->state_names.push_back(is_state ? std::optional(input.name()) : std::nullopt);
  }
  impl_->program = compile(*impl_->backend);
  impl_->executor.poison_arena = true;
}

Runner::~Runner() = default;

const Plan& Runner::plan() const { return impl_->program.plan; }

std::vector<Tensor> Runner::run(const std::vector<Tensor>& inputs) {
  Executor& executor = impl_->executor;
  std::vector<Tensor> data;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::optional<std::string>& name = impl_->state_names.at(i);
    name ? executor.state().write(*name, inputs[i]) : data.push_back(inputs[i]);
  }
  std::vector<Tensor> results = executor.run(impl_->program, executor.bind(impl_->program), data);
  for (const Tensor& tensor : state()) results.push_back(tensor);
  return results;
}

std::vector<Tensor> Runner::state() const {
  std::vector<Tensor> tensors;
  for (const std::optional<std::string>& name : impl_->state_names) {
    if (name) tensors.push_back(impl_->executor.state().read(*name));
  }
  return tensors;
}

}  // namespace taut
