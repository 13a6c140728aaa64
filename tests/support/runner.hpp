#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "ir/graph.hpp"
#include "taut/plan.hpp"

namespace taut {

class Backend;
struct Program;

/// A compiled graph, by default for the CPU, which runs in a poisoned arena.
class Runner {
 public:
  /// Assembles the graph as it is, without any pass.
  explicit Runner(const Graph& graph, int threads = 1);
  /// `compile` must give a program with the inputs and the state of `graph`.
  Runner(const Graph& graph, int threads, const std::function<Program(Backend&)>& compile);
  Runner(const Graph& graph, std::shared_ptr<Backend> backend,
         const std::function<Program(Backend&)>& compile);
  ~Runner();

  const Plan& plan() const;
  /// Takes a tensor for each input of the graph, state included, and returns the outputs and then
  /// the state, as outputs_and_state does.
  std::vector<Tensor> run(const std::vector<Tensor>& inputs);
  /// In the order of the graph's inputs.
  std::vector<Tensor> state() const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace taut
