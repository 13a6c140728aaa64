#include "cpu/conv.hpp"

#include "cpu/product.hpp"

namespace taut::cpu {
namespace {

using Result = Convolution::Result;

std::optional<Convolution> as_convolution(const Node& node) {
  if (node.operands.size() != 2 || node.types[0].dtype != DType::f32) return std::nullopt;
  const Shape &a = node.operands[0].shape(), &b = node.operands[1].shape(),
              &c = node.types[0].shape;
  if (const auto* op = node.op.as<Conv>()) return {{*op, Result::y, a, b, c}};
  if (const auto* op = node.op.as<ConvInputGradient>()) return {{op->conv, Result::x, c, b, a}};
  if (const auto* op = node.op.as<ConvWeightGradient>()) return {{op->conv, Result::w, a, c, b}};
  return std::nullopt;
}

/// Whether the convolution is a plain matrix product when the channels are last.
bool is_pointwise(const Convolution& conv) {
  const Window& window = conv.op.window;
  const Ints zeros(window.size.size(), 0), ones(window.size.size(), 1);
  return conv.op.groups == 1 && window.size == ones && window.strides == ones &&
         window.pads_before == zeros && window.pads_after == zeros;
}

void install_pointwise(const Convolution& conv, const Site& site, Kernel& kernel) {
  const int64_t in = conv.w[1], out = conv.w[0], pixels = element_count(conv.x) / in;
  switch (conv.result) {
    case Result::y: return Product(site, {pixels, out, in}, {in, 1}, {1, in}).install(kernel);
    case Result::x: return Product(site, {pixels, in, out}, {out, 1}, {in, 1}).install(kernel);
    case Result::w:
      return Product(site, {out, in, pixels}, {1, out}, {in, 1}, /*is_swapped=*/true)
          .install(kernel);
  }
}

using Method = void (*)(const Convolution&, const Site&, Kernel&);

/// Returns null unless the convolution has one of the special forms.
Method own_method(const Convolution& conv, DType operands) {
  if (is_pointwise(conv) && Product::takes(operands)) return install_pointwise;
  if (operands != DType::f32) return nullptr;
  return suits_depthwise(conv)  ? install_depthwise
         : suits_winograd(conv) ? install_winograd
                                : nullptr;
}

}  // namespace

bool takes_winograd(const Node& node) {
  const std::optional<Convolution> conv = as_convolution(node);
  return conv && suits_winograd(*conv);
}

bool conv_takes_epilogue(const Node& node, DType operands) {
  const std::optional<Convolution> conv = as_convolution(node);
  return conv && own_method(*conv, operands) &&
         !(conv->result == Result::w && own_method(*conv, operands) == install_depthwise);
}

MaybeKernel conv_kernel(const Site& site) {
  const std::optional<Convolution> conv = as_convolution(site.node);
  if (!conv || element_count(site.result_shape()) == 0) return std::nullopt;
  Kernel kernel = site.row_major();
  kernel.operand_strides[0] = channels_last_strides(site.shape(0));
  if (conv->result == Result::w) {
    kernel.operand_strides[1] = channels_last_strides(site.shape(1));
  } else {
    kernel.result_strides[0] = channels_last_strides(site.result_shape());
  }
  if (const Method install = own_method(*conv, site.operand_dtype)) {
    install(*conv, site, kernel);
  } else if (!install_direct(*conv, site, kernel)) {
    // The caller then widens the operands, and asks again.
    if (site.operand_dtype != DType::f32) return std::nullopt;
    install_tapwise(*conv, site, kernel);
  }
  kernel.flops = 2 * element_count(conv->y) * (element_count(conv->w) / conv->w[0]);
  return kernel;
}

}  // namespace taut::cpu
