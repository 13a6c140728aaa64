// Convolutions by oneDNN. Unless they are fixed, the weights pass through scratch in whatever
// blocked layout each primitive prefers.

#include "cpu/conv.hpp"
#include "cpu/onednn.hpp"

namespace taut::cpu {
namespace {

using onednn::Call;
using onednn::Descriptor;

/// One convolution in oneDNN's terms.
class Geometry {
 public:
  Geometry(const Conv& conv, const TensorType& x, TensorType weights, const TensorType& y)
      : window_(conv.window),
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
  Descriptor x_, y_, stored_w_, any_w_;
};

/// The scratch holds the blocked weights, and after them what the two calls need.
int64_t reserve_scratch(Kernel& kernel, const Descriptor& blocked, const Call& a, const Call& b) {
  const int64_t weight_bytes = round_up(static_cast<int64_t>(blocked.get_size()), 64);
  kernel.scratch_bytes = weight_bytes + std::max(a.scratch_bytes(), b.scratch_bytes());
  return weight_bytes;
}

/// (activation, weights) -> activation
void read_weights(const Site& site, const Geometry& geometry, const Descriptor& blocked,
                  const Call& conv, Kernel& kernel) {
  const Call pack = onednn::reorder(geometry.stored_weights(), blocked);
  if (site.may_pack && pack.scratch_bytes() == 0) {
    kernel.packing = {onednn::layout_name(blocked), static_cast<int64_t>(blocked.get_size()),
                      [pack](const std::byte* from, std::byte* to) {
                        pack({from, to}, nullptr);
                      }};
    kernel.scratch_bytes = conv.scratch_bytes();
    kernel.run = [conv](const Addresses& at) { conv({at.in(0), at.in(1), at.out()}, at.scratch); };
    return;
  }
  const int64_t weight_bytes = reserve_scratch(kernel, blocked, pack, conv);
  kernel.run = [=](const Addresses& at) {
    pack({at.in(1), at.scratch}, at.scratch + weight_bytes);
    conv({at.in(0), at.scratch, at.out()}, at.scratch + weight_bytes);
  };
}

void install(const Convolution& conv, const Site& site, Kernel& kernel) {
  using enum Convolution::Result;
  const auto geometry_for = [&](Convolution::Result result) {
    const auto dtype = [&](Convolution::Result of) {
      return of == result ? DType::f32 : site.operand_dtype;
    };
    return Geometry(conv.op, {dtype(x), conv.x}, {dtype(w), conv.w}, {dtype(y), conv.y});
  };
  const Geometry geometry = geometry_for(conv.result);
  if (conv.result == y) {
    const auto forward = geometry.forward();
    return read_weights(site, geometry, forward.weights_desc(),
                        {forward, {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST}}, kernel);
  }
  if (conv.result == x) {
    const auto backward = geometry.backward<dnnl::convolution_backward_data>(geometry_for(y));
    return read_weights(site, geometry, backward.weights_desc(),
                        {backward, {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_SRC}},
                        kernel);
  }
  const auto descriptor = geometry.backward<dnnl::convolution_backward_weights>(geometry_for(y));
  const Descriptor blocked = descriptor.diff_weights_desc();
  const Call backward(descriptor, {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS});
  const Call unpack = onednn::reorder(blocked, geometry.stored_weights());
  const int64_t weight_bytes = reserve_scratch(kernel, blocked, backward, unpack);
  kernel.run = [=](const Addresses& at) {
    backward({at.in(0), at.in(1), at.scratch}, at.scratch + weight_bytes);
    unpack({at.scratch, at.out()}, at.scratch + weight_bytes);
  };
}

}  // namespace

bool install_direct(const Convolution& conv, const Site& site, Kernel& kernel) {
  constexpr size_t max_rank = 5;
  if (conv.x.size() > max_rank) return false;
  // It counts the elements of a sample in an int, and older versions do not notice an overflow.
  const int64_t sample = std::max(element_count(conv.x), element_count(conv.y)) / conv.x[0];
  if (std::max(sample, element_count(conv.w)) > INT32_MAX) return false;
  // oneDNN 2.6 reads scratch that it never wrote for these weight gradients in bf16.
  for (size_t i = 0; site.operand_dtype != DType::f32 && i + 2 < conv.x.size(); ++i) {
    if (conv.result == Convolution::Result::w && conv.x[i + 2] < conv.op.window.strides[i])
      return false;
  }
  try {
    install(conv, site, kernel);
  } catch (const dnnl::error&) {
    return false;
  }
  return true;
}

}  // namespace taut::cpu
