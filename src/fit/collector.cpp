#include "taut/collector.hpp"

#include <algorithm>
#include <utility>

#include "base/elements.hpp"
#include "base/errors.hpp"

namespace taut {
namespace {

void add_to(Tensor& sum, const Tensor& term) {
  const MutableElements total(sum);
  const Elements x(term);
  for (int64_t i = 0; i < sum.size(); ++i) {
    if (is_float(sum.dtype())) {
      total.set_real(i, total.real(i) + x.real(i));
    } else {
      total.set_integer(
          i, static_cast<int64_t>(static_cast<uint64_t>(total.integer(i)) + x.integer(i)));
    }
  }
}

Tensor stack(const std::vector<Tensor>& rows, TensorType type) {
  type.shape.insert(type.shape.begin(), std::ssize(rows));
  Tensor result(type.dtype, type.shape);
  auto* next = static_cast<char*>(result.mutable_data());
  for (const Tensor& row : rows) next = std::ranges::copy(bytes_of(row), next).out;
  return result;
}

}  // namespace

Collector::Collector(std::map<std::string, Keep> keep) : keep_(std::move(keep)) {
  for (const auto& [name, rule] : keep_) {
    require<InputError>(rule.n > 0, "\"{}\" cannot be kept every {} steps", name, rule.n);
  }
}

Keep Collector::rule_for(const std::string& name) const {
  return keep_.contains(name) ? keep_.at(name) : Keep();
}

void Collector::add(const Tensors& step) {
  using enum Keep::Kind;
  ++steps_;
  for (const auto& [name, value] : step) {
    const Keep rule = rule_for(name);
    auto& [latest, tensors] = kept_.try_emplace(name, Kept{value}).first->second;
    require<InputError>(rule.kind == final || type_of(value) == type_of(latest),
                        "\"{}\" was {} and is now {}, so only its final value can be kept", name,
                        type_of(latest), type_of(value));
    latest = value;
    if (rule.kind == all || (rule.kind == every && steps_ % rule.n == 0)) tensors.push_back(value);
    if (rule.kind != sum) continue;
    if (tensors.empty())
      tensors.emplace_back(is_float(value.dtype()) ? DType::f64 : DType::i64, value.shape());
    add_to(tensors[0], value);
  }
}

Tensors Collector::results() const {
  Tensors results;
  for (const auto& [name, kept] : kept_) {
    const Keep::Kind kind = rule_for(name).kind;
    results[name] = kind == Keep::Kind::final ? kept.latest
                    : kind == Keep::Kind::sum ? kept.tensors[0]
                                              : stack(kept.tensors, type_of(kept.latest));
  }
  return results;
}

}  // namespace taut
