#include "cuda/nvidia/dnn.hpp"

#include <cudnn_frontend.h>

#include <array>

namespace taut::cuda {
namespace {

namespace fe = cudnn_frontend;
using Port = std::shared_ptr<fe::graph::Tensor_attributes>;

void check(cudnnStatus_t status) {
  require<Error>(status == CUDNN_STATUS_SUCCESS, "cuDNN has failed: {}",
                 cudnnGetErrorString(status));
}

/// Returns strides without gaps. Axis 1 comes last in memory if `channels_last`.
Ints strides_for(const Shape& shape, bool channels_last) {
  Ints strides(shape.size(), 1);
  int64_t next = channels_last ? shape[1] : 1;
  for (auto axis = std::ssize(shape) - 1; axis >= 0; --axis) {
    if (axis != 1 || !channels_last) strides[axis] = std::exchange(next, next * shape[axis]);
  }
  return strides;
}

/// A problem as one of cuDNN's graphs. A tensor's identifier is its place in the routine's list,
/// counted from 1.
class Description {
 public:
  explicit Description(const DnnProblem& problem) {
    graph->set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
    std::visit([this](const auto& own) { describe(own); }, problem);
  }

  std::shared_ptr<fe::graph::Graph> graph = std::make_shared<fe::graph::Graph>();
  /// The kinds of engine that are less exact than the problem allows.
  std::vector<fe::NumericalNote_t> barred;

 private:
  Port input(int place, const Shape& shape) const {
    return graph->tensor(
        fe::graph::Tensor_attributes().set_uid(place + 1).set_dim(shape).set_stride(
            strides_for(shape, channels_last_)));
  }

  fe::graph::Tensor_attributes& output(const Port& y, int place, const Shape& shape) const {
    return y->set_output(true).set_uid(place + 1).set_dim(shape).set_stride(
        strides_for(shape, channels_last_));
  }

  template <class Attributes>
  static Attributes window_of(const Convolution& problem) {
    return Attributes()
        .set_pre_padding(problem.pads_before)
        .set_post_padding(problem.pads_after)
        .set_stride(problem.strides)
        .set_dilation(problem.dilations);
  }

  void describe(const Convolution& problem) {
    channels_last_ = true;
    graph->set_io_data_type(problem.dtype == DType::f32   ? fe::DataType_t::FLOAT
                            : problem.dtype == DType::f16 ? fe::DataType_t::HALF
                                                          : fe::DataType_t::BFLOAT16);
    barred = {fe::NumericalNote_t::DOWN_CONVERT_INPUTS,
              fe::NumericalNote_t::REDUCED_PRECISION_REDUCTION};
    if (problem.dtype == DType::f32 && !problem.allows_tf32)
      barred.push_back(fe::NumericalNote_t::TENSOR_CORE);
    const std::array shapes = {problem.x, problem.w, problem.y};
    const auto given = [&](int place) { return input(place, shapes[place]); };
    using enum Convolution::Result;
    using namespace fe::graph;
    const Port result =
        problem.result == y
            ? graph->conv_fprop(given(0), given(1), window_of<Conv_fprop_attributes>(problem))
        : problem.result == x
            ? graph->conv_dgrad(given(2), given(1), window_of<Conv_dgrad_attributes>(problem))
            : graph->conv_wgrad(given(2), given(0), window_of<Conv_wgrad_attributes>(problem));
    const int place = static_cast<int>(problem.result);
    output(result, place, shapes[place]).set_data_type(fe::DataType_t::FLOAT);
  }

  void describe(const FlashAttention& problem) {
    graph->set_io_data_type(fe::DataType_t::BFLOAT16);
    Shape y = problem.q, statistics = problem.q;
    y.back() = problem.v.back(), statistics.back() = 1;
    const Port q = input(0, problem.q), k = input(1, problem.k), v = input(2, problem.v);
    if (problem.pass != FlashAttention::Pass::backward) {
      const bool keeps = problem.pass == FlashAttention::Pass::forward_that_keeps;
      const auto results = graph->sdpa(q, k, v,
                                       fe::graph::SDPA_attributes()
                                           .set_generate_stats(keeps)
                                           .set_attn_scale(problem.scale)
                                           .set_causal_mask(problem.is_causal));
      output(results[0], 3, y);
      if (keeps) output(results[1], 4, statistics).set_data_type(fe::DataType_t::FLOAT);
      return;
    }
    const Port kept = input(4, statistics);
    kept->set_data_type(fe::DataType_t::FLOAT);
    const auto gradients = graph->sdpa_backward(q, k, v, input(3, y), input(5, y), kept,
                                                fe::graph::SDPA_backward_attributes()
                                                    .set_attn_scale(problem.scale)
                                                    .set_causal_mask(problem.is_causal));
    output(gradients[0], 6, problem.q), output(gradients[1], 7, problem.k),
        output(gradients[2], 8, problem.v);
  }

  bool channels_last_ = false;
};

std::optional<Routine> routine_for(const Description& description,
                                   const Owned<cudnnHandle_t>& handle, int64_t limit) {
  fe::graph::Graph& graph = *description.graph;
  // Other code takes over, so only the tests hear of the reason.
  const auto declines = [](fe::error_t status) {
    if (status.is_bad() && std::getenv("TAUT_CHECK"))
      fmt::print(stderr, "# cuDNN declines: {}\n", status.get_message());
    return status.is_bad();
  };
  if (declines(graph.validate()) || declines(graph.build_operation_graph(handle.get())) ||
      declines(graph.create_execution_plans({fe::HeurMode_t::A, fe::HeurMode_t::FALLBACK})))
    return std::nullopt;
  graph.deselect_numeric_notes(description.barred).deselect_workspace_greater_than(limit);
  if (declines(graph.check_support()) || declines(graph.build_plans()) ||
      graph.get_workspace_size() > limit)
    return std::nullopt;
  const auto launch = [handle, planned = description.graph](std::span<std::byte* const> tensors,
                                                            std::byte* workspace) {
    std::unordered_map<int64_t, void*> addresses;
    for (int64_t place = 0; place < std::ssize(tensors); ++place)
      addresses[place + 1] = tensors[place];
    fe::error_t status = planned->execute(handle.get(), addresses, workspace);
    require<Error>(status.is_good(), "cuDNN has failed: {}", status.get_message());
  };
  return Routine{graph.get_workspace_size(), launch};
}

}  // namespace

std::optional<std::string> objection_to(const DnnProblem& problem, int capability) {
  fe::error_t status = Description(problem).graph->set_sm_version(capability).validate();
  return status.is_good() ? std::nullopt : std::optional(status.get_message());
}

Dnn::Dnn(cudaStream_t stream)
    : handle_(create(cudnnDestroy, [](auto* out) { check(cudnnCreate(out)); })) {
  check(cudnnSetStream(handle_.get(), stream));
}

std::optional<Routine> Dnn::plan(const DnnProblem& problem, int64_t limit) {
  constexpr size_t most_kept = 1024;
  if (const auto known = plans_.find({problem, limit}); known != plans_.end()) return known->second;
  if (plans_.size() >= most_kept) plans_.clear();
  return plans_[{problem, limit}] = routine_for(Description(problem), handle_, limit);
}

}  // namespace taut::cuda
