// Convolutions by oneDNN. Unless they are fixed, the weights pass through scratch in whatever
// blocked layout each primitive prefers.

#include <algorithm>

#include "cpu/conv.hpp"
#include "cpu/onednn.hpp"

namespace taut::cpu {
namespace {

using onednn::Call;
using onednn::Descriptor;

/// One convolution in oneDNN's terms.
class DirectGeometry {
 public:
  DirectGeometry(const Conv& conv, const TensorType& x, TensorType weights, const TensorType& y)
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
  auto backward(const DirectGeometry& hint) const {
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
void read_weights(const Site& site, const DirectGeometry& geometry, const Descriptor& blocked,
                  const Call& conv, Kernel& kernel) {
  const Call pack = onednn::reorder(geometry.stored_weights(), blocked);
  Call::count(2, kernel.host_bytes);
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

/// An implementation on batched products may generate a kernel for each width up to that of a row.
/// Adds a bound on that code, which was measured on random shapes, or declines the implementation.
bool accept(const dnnl::primitive_desc_base& descriptor, const Convolution& conv, const Site& site,
            Kernel& kernel) {
  const std::string_view name = descriptor.impl_info_str();
  // The reference implementations are scalar code.
  if (name.starts_with("ref")) return false;
  if (name.find("brg") == std::string_view::npos) return true;
  constexpr int64_t short_row = 512;
  const int64_t width = (conv.result == Convolution::Result::x ? conv.x : conv.y).back();
  // For audio, that is tens of megabytes and a tenth of a second. The tapwise method is as fast on
  // long rows, unless a picture's few channels starve it.
  const bool declines = width > short_row && site.operand_dtype == DType::f32 &&
                        (conv.w[1] >= 16 || conv.x.size() == 3);
  const int64_t widths = declines ? short_row : width;
  kernel.host_bytes.tables += (384 + 4 * std::min(widths, short_row) + widths) << 10;
  // A budget for the longest clip must also suit the shorter ones, which make two calls of oneDNN.
  if (declines) Call::count(2, kernel.host_bytes);
  return !declines;
}

bool install(const Convolution& conv, const Site& site, Kernel& kernel) {
  using enum Convolution::Result;
  const auto geometry_for = [&](Convolution::Result result) {
    const auto dtype = [&](Convolution::Result of) {
      return of == result ? DType::f32 : site.operand_dtype;
    };
    return DirectGeometry(conv.op, {dtype(x), conv.x}, {dtype(w), conv.w}, {dtype(y), conv.y});
  };
  const DirectGeometry geometry = geometry_for(conv.result);
  if (conv.result == y) {
    const auto forward = geometry.forward();
    if (!accept(forward, conv, site, kernel)) return false;
    read_weights(site, geometry, forward.weights_desc(),
                 {forward, {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST}}, kernel);
    return true;
  }
  if (conv.result == x) {
    const auto backward = geometry.backward<dnnl::convolution_backward_data>(geometry_for(y));
    if (!accept(backward, conv, site, kernel)) return false;
    read_weights(site, geometry, backward.weights_desc(),
                 {backward, {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_SRC}}, kernel);
    return true;
  }
  const auto descriptor = geometry.backward<dnnl::convolution_backward_weights>(geometry_for(y));
  if (!accept(descriptor, conv, site, kernel)) return false;
  const Descriptor blocked = descriptor.diff_weights_desc();
  const Call backward(descriptor, {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS});
  const Call unpack = onednn::reorder(blocked, geometry.stored_weights());
  Call::count(2, kernel.host_bytes);
  const int64_t weight_bytes = reserve_scratch(kernel, blocked, backward, unpack);
  kernel.run = [=](const Addresses& at) {
    backward({at.in(0), at.in(1), at.scratch}, at.scratch + weight_bytes);
    unpack({at.scratch, at.out()}, at.scratch + weight_bytes);
  };
  return true;
}

/// Whether it is the shortcut of a residual block. With fewer channels than a vector holds, oneDNN
/// writes past its scratch.
bool is_shortcut(const Convolution& conv) {
  const Window& window = conv.op.window;
  return conv.op.groups == 1 && window.area() == 1 && conv.x[1] % 16 == 0 && conv.y[1] % 16 == 0 &&
         std::ranges::max(window.strides) <= 2;
}

bool is_proven_along(size_t axis, const Convolution& conv) {
  const Window& window = conv.op.window;
  const int64_t length = conv.x[axis + 2], stride = window.strides[axis];
  const int64_t span = (window.size[axis] - 1) * window.dilations[axis] + 1;
  const int64_t pad = std::max(window.pads_before[axis], window.pads_after[axis]);
  if (pad > span / 2 || stride > length || (stride > span && !is_shortcut(conv))) return false;
  // In three dimensions, the weights' gradient is wrong if the two padded ends are close.
  if (window.size.size() == 3 && conv.result == Convolution::Result::w && pad > 0)
    return length >= 2 * span + stride;
  // Only the small windows of a net's last layers may overhang both ends at once.
  return length >= span || span <= 3;
}

bool has_proven_channels(const Convolution& conv, DType operands) {
  const int64_t in = conv.w[1], out = conv.w[0] / conv.op.groups;
  // oneDNN reads bf16 in pairs, and so overruns an odd number of channels, except an image's few.
  if (conv.result == Convolution::Result::y)
    return operands == DType::f32 || in % 2 == 0 || in <= 3;
  // oneDNN sums this many channels in several passes, which read whole vectors of the result.
  return conv.result != Convolution::Result::x || out <= 512 || in % 16 == 0;
}

/// oneDNN gives wrong values, or strays outside its memory, in corners of its settings. So it gets
/// only the forms that common models have, which tests/cpu/sweeps_test.cpp covers densely.
bool is_proven(const Convolution& conv, DType operands) {
  const Window& window = conv.op.window;
  const size_t rank = window.size.size();
  if (rank > 3) return false;
  // oneDNN counts a sample's elements in an int, and older versions do not notice an overflow.
  const int64_t sample = std::max(element_count(conv.x), element_count(conv.y)) / conv.x[0];
  if (std::max(sample, element_count(conv.w)) > INT32_MAX) return false;
  const bool may_dilate = std::ranges::max(window.strides) == 1 &&
                          (operands == DType::f32 || conv.result != Convolution::Result::w);
  if (std::ranges::max(window.dilations) > 1 && !may_dilate) return false;
  for (size_t axis = 0; axis < rank; ++axis) {
    if (!is_proven_along(axis, conv)) return false;
  }
  return has_proven_channels(conv, operands);
}

}  // namespace

bool install_direct(Convolution conv, const Site& site, Kernel& kernel) {
  // One tap has no gaps to dilate, but oneDNN goes wrong if it is told of any.
  Window& window = conv.op.window;
  for (size_t i = 0; i < window.size.size(); ++i) {
    if (window.size[i] == 1) window.dilations[i] = 1;
  }
  if (!is_proven(conv, site.operand_dtype)) return false;
  try {
    return install(conv, site, kernel);
  } catch (const dnnl::error&) {
    return false;
  }
}

}  // namespace taut::cpu
