#include "ops/conv.hpp"

#include "cpu/kernels.hpp"
#include "cpu/onednn.hpp"

// Activations are channels-last. Weights stay row-major, as in the file, and pass through scratch
// in whatever blocked layout each primitive prefers.

namespace taut::cpu {
namespace {

using onednn::Call;
using onednn::Descriptor;

/// One convolution in oneDNN's terms.
class Geometry {
 public:
  Geometry(const Conv& conv, const TensorType& x, TensorType weights, const TensorType& y)
      : window_(conv.window),
        flops_(2 * y.size() * (weights.size() / weights.shape[0])),
        x_(onednn::strided(x.dtype, x.shape, channels_last_strides(x.shape))),
        y_(onednn::strided(y.dtype, y.shape, channels_last_strides(y.shape))) {
    Shape& w = weights.shape;
    for (int64_t& dilation : window_.dilations) --dilation;  // oneDNN counts the gaps.
    if (conv.groups > 1) {
      w[0] /= conv.groups;
      w.insert(w.begin(), conv.groups);
    }
    stored_w_ = onednn::strided(weights.dtype, w, row_major_strides(w));
    any_w_ = onednn::any_layout(weights.dtype, w);
  }

  int64_t flops() const { return flops_; }
  const Descriptor& stored_weights() const { return stored_w_; }

  auto forward() const {
    return onednn::describe<dnnl::convolution_forward>(
        std::tuple_cat(std::tuple(dnnl::prop_kind::forward_training), arguments()));
  }

  /// `hint` has the types of the forward pass, which differ from these in a lower precision.
  template <class Primitive>
  auto backward(const Geometry& hint) const {
    return onednn::describe<Primitive>(arguments(), hint.forward());
  }

 private:
  std::tuple<dnnl::algorithm, Descriptor, Descriptor, Descriptor, Ints, Ints, Ints, Ints>
  arguments() const {
    return {dnnl::algorithm::convolution_direct,
            x_,
            any_w_,
            y_,
            window_.strides,
            window_.dilations,
            window_.pads_before,
            window_.pads_after};
  }

  Window window_;
  int64_t flops_;
  Descriptor x_, y_, stored_w_, any_w_;
};

/// The scratch holds the blocked weights, and after them what the two calls need.
int64_t reserve_scratch(Kernel& kernel, const Descriptor& blocked, const Call& a, const Call& b) {
  const int64_t weight_bytes = round_up(static_cast<int64_t>(blocked.get_size()), 64);
  kernel.scratch_bytes = weight_bytes + std::max(a.scratch_bytes(), b.scratch_bytes());
  return weight_bytes;
}

/// (activation, weights) -> activation
Kernel reading_weights(const Site& site, const Geometry& geometry, const Descriptor& blocked,
                       const Call& conv) {
  Kernel kernel = site.row_major();
  kernel.operand_strides[0] = channels_last_strides(site.shape(0));
  kernel.result_strides[0] = channels_last_strides(site.result_shape());
  kernel.flops = geometry.flops();
  const Call pack = onednn::reorder(geometry.stored_weights(), blocked);
  const int64_t weight_bytes = reserve_scratch(kernel, blocked, pack, conv);
  kernel.run = [=](const Addresses& at) {
    pack({at.in(1), at.scratch}, at.scratch + weight_bytes);
    conv({at.in(0), at.scratch, at.out()}, at.scratch + weight_bytes);
  };
  return kernel;
}

TensorType operand_type(const Site& site, size_t i) { return {site.operand_dtype, site.shape(i)}; }

Geometry forward_geometry(const Conv& op, const Site& site, const Shape& x, const Shape& w,
                          const Shape& y) {
  return {op, {site.operand_dtype, x}, {site.operand_dtype, w}, {DType::f32, y}};
}

Kernel forward_kernel(const Conv& op, const Site& site) {
  const Geometry geometry =
      forward_geometry(op, site, site.shape(0), site.shape(1), site.result_shape());
  const auto conv = geometry.forward();
  return reading_weights(site, geometry, conv.weights_desc(),
                         {conv, {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST}});
}

Kernel input_gradient_kernel(const Conv& op, const Site& site) {
  const Geometry geometry(op, site.node.types[0], operand_type(site, 1), operand_type(site, 0));
  const auto conv = geometry.backward<dnnl::convolution_backward_data>(
      forward_geometry(op, site, site.result_shape(), site.shape(1), site.shape(0)));
  return reading_weights(site, geometry, conv.weights_desc(),
                         {conv, {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_SRC}});
}

Kernel weight_gradient_kernel(const Conv& op, const Site& site) {
  const Geometry geometry(op, operand_type(site, 0), site.node.types[0], operand_type(site, 1));
  const auto descriptor = geometry.backward<dnnl::convolution_backward_weights>(
      forward_geometry(op, site, site.shape(0), site.result_shape(), site.shape(1)));
  const Descriptor blocked = descriptor.diff_weights_desc();
  const Call conv(descriptor, {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS});
  const Call unpack = onednn::reorder(blocked, geometry.stored_weights());

  Kernel kernel = site.row_major();
  for (const size_t i : {0, 1}) kernel.operand_strides[i] = channels_last_strides(site.shape(i));
  kernel.flops = geometry.flops();
  const int64_t weight_bytes = reserve_scratch(kernel, blocked, conv, unpack);
  kernel.run = [=](const Addresses& at) {
    conv({at.in(0), at.in(1), at.scratch}, at.scratch + weight_bytes);
    unpack({at.scratch, at.out()}, at.scratch + weight_bytes);
  };
  return kernel;
}

}  // namespace

MaybeKernel conv_kernel(const Site& site) {
  const Op& op = site.node.op;
  constexpr int max_rank = 5;
  if (site.node.types[0].dtype != DType::f32 || site.node.types[0].rank() > max_rank) {
    return std::nullopt;
  }
  try {
    if (const auto* conv = op.as<Conv>()) return forward_kernel(*conv, site);
    if (const auto* of = op.as<ConvInputGradient>()) return input_gradient_kernel(of->conv, site);
    if (const auto* of = op.as<ConvWeightGradient>()) return weight_gradient_kernel(of->conv, site);
  } catch (const dnnl::error&) {
    return std::nullopt;  // oneDNN has no code for this geometry; the reference evaluation does.
  }
  return std::nullopt;
}

}  // namespace taut::cpu
