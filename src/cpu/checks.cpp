#include "ops/checks.hpp"

#include <cmath>
#include <cstring>

#include "cpu/kernels.hpp"
#include "ops/diagnostics.hpp"

namespace taut::cpu {
namespace {

/// passes(x, y, i) sets element i of the result y, and returns whether that of x is allowed.
template <class Passes>
Kernel checking(const Site& site, Status& status, Passes passes) {
  Kernel kernel = site.row_major();
  kernel.is_reference = true;
  kernel.check = site.node.op;
  kernel.run = [&status, passes, type = site.node.operands[0].type(),
                result = site.node.types[0].dtype](const Addresses& at) {
    const Elements x(type.dtype, at.operands[0]);
    const MutableElements y(result, at.results[0]);
    for (int64_t i = 0, count = type.size(); i < count; ++i) {
      if (passes(x, y, i)) continue;
      status.check = at.check;
      std::memcpy(&status.element, x.address(i), size_of(type.dtype));
      return;
    }
  };
  return kernel;
}

}  // namespace

MaybeKernel check_kernel(const Site& site, Status& status) {
  if (const auto* op = site.node.op.as<CheckIndex>()) {
    const int64_t lowest = op->lowest(site.node.operands[0].dtype()), size = op->size;
    return checking(site, status, [=](const Elements& x, const MutableElements& y, int64_t i) {
      const int64_t index = x.integer(i);
      y.set_integer(i, index < 0 ? index + size : index);
      return lowest <= index && index < size;
    });
  }
  const bool is_abort = site.node.op.as<Abort>() != nullptr;
  if (!is_abort && !site.node.op.as<CheckFinite>()) return std::nullopt;
  return checking(site, status, [=](const Elements& x, const MutableElements& y, int64_t i) {
    y.set(i, x, i);
    return is_abort ? x.integer(i) == 0 : std::isfinite(x.real(i));
  });
}

}  // namespace taut::cpu
