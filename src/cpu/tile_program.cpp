#include "cpu/tile_program.hpp"

#include <array>
#include <set>

#include "ops/constant.hpp"

namespace taut::cpu {
namespace {

// Fewer elements than this are probably in the cache already.
constexpr int64_t least_to_prefetch = 1 << 17;

template <class T>
void gather(const Walk& walk, const T* x, int64_t begin, int64_t end, float* tile) {
  const int64_t step = walk.inner().first;
  walk.for_each_run(begin, end, [&](int64_t element, Walk::Offsets at, int64_t count) {
    const T* from = x + at.first;
    float* to = tile + (element - begin);
    if constexpr (std::is_same_v<T, float>) {
      if (step == 1) return void(std::copy_n(from, count, to));
      if (step == 0) return simd::fill(to, count, *from);
      for (int64_t i = 0; i < count; ++i) to[i] = from[i * step];
    } else {
      for (int64_t i = 0; i < count; ++i) to[i] = from[i * step] != 0;
    }
  });
}

}  // namespace

TileProgram::TileProgram(const Graph& body, const std::vector<Walk>& operands, bool sums)
    : sums_(sums) {
  translate(body, operands);
  if (!sums) choose_direct_stores();
  assign_registers();
}

int TileProgram::new_slot(bool is_uniform) {
  slots_.push_back({-1, is_uniform});
  return static_cast<int>(slots_.size()) - 1;
}

int TileProgram::constant_slot(float value) {
  return constants_.emplace_back(new_slot(true), value).first;
}

int TileProgram::emit(Function function, const std::vector<int>& operands) {
  const int result = new_slot();
  instructions_.push_back(
      {function, result, operands.front(), operands[operands.size() / 2], operands.back()});
  return result;
}

void TileProgram::translate(const Graph& body, const std::vector<Walk>& operands) {
  std::vector<int> slot_of(body.nodes().size());
  for (const Value input : body.inputs()) {
    const Walk& walk = operands[loads_.size()];
    const bool is_bool = input.dtype() == DType::boolean, is_flat = walk.axes.size() == 1;
    const int slot = slot_of[input.node().position] = new_slot(is_flat && walk.inner().first == 0);
    loads_.push_back({{loads_.size(), slot, is_bool, !is_bool && walk.inner().first == 1}, walk});
  }
  for (const auto& node : body.nodes()) {
    std::vector<int> in;
    for (const Value operand : node->operands) in.push_back(slot_of[operand.node().position]);
    int& slot = slot_of[node->position];
    if (const auto* constant = node->op.as<Constant>()) {
      slot = constant_slot(static_cast<float>(constant->value.item()));
    } else if (const auto* op = node->op.as<Elementwise>()) {
      slot = emit(op->function, in);
    } else if (const auto* cast = node->op.as<Cast>()) {
      const bool to_bool = cast->to == DType::boolean;
      slot = to_bool ? emit(Function::logical_not, {emit(Function::logical_not, in)}) : in[0];
    }
  }
  for (const Output& output : body.outputs) {
    int slot = slot_of[output.value.node().position];
    // A result needs a slot of its own, and an operand's could be overwritten before the store.
    const auto holds_it = [&](const Transfer& other) { return other.slot == slot; };
    if (slots_[slot].is_uniform || std::any_of(loads_.begin(), loads_.end(), holds_it) ||
        std::any_of(stores_.begin(), stores_.end(), holds_it)) {
      slot = emit(Function::mul, {slot, constant_slot(1)});
    }
    stores_.push_back({stores_.size(), slot, output.value.dtype() == DType::boolean, false});
  }
}

// A result may lie over an operand, so it goes straight to memory only once no operand is read.
void TileProgram::choose_direct_stores() {
  for (auto step = instructions_.rbegin(); step != instructions_.rend(); ++step) {
    for (Transfer& store : stores_) store.is_direct |= store.slot == step->result && !store.is_bool;
    const auto is_read = [&](const Load& load) {
      return load.is_direct &&
             (load.slot == step->a || load.slot == step->b || load.slot == step->c);
    };
    if (std::any_of(loads_.begin(), loads_.end(), is_read)) break;
  }
}

void TileProgram::assign_registers() {
  std::vector<size_t> last_read(slots_.size());
  for (size_t i = 0; i < instructions_.size(); ++i) {
    for (const int slot : {instructions_[i].a, instructions_[i].b, instructions_[i].c}) {
      last_read[slot] = i;
    }
  }
  for (const Transfer& store : stores_) last_read[store.slot] = instructions_.size();

  for (const Load& load : loads_) slots_[load.slot].home_register = registers_++;
  for (const auto& [slot, value] : constants_) slots_[slot].home_register = registers_++;
  const int first_reusable = registers_;
  std::set<int> unused;
  for (size_t i = 0; i < instructions_.size(); ++i) {
    const simd::Instruction& step = instructions_[i];
    for (const int slot : {step.a, step.b, step.c}) {
      const int home = slots_[slot].home_register;
      if (last_read[slot] == i && home >= first_reusable) unused.insert(home);
    }
    slots_[step.result].home_register =
        unused.empty() ? registers_++ : unused.extract(unused.begin()).value();
  }
}

int64_t TileProgram::scratch_bytes() const {
  return round_up(
      static_cast<int64_t>(registers_ * tile * sizeof(float) + slots_.size() * sizeof(simd::Slot)),
      64);
}

void TileProgram::run(std::byte* const* operands, std::byte* const* results, std::byte* scratch,
                      int64_t begin, int64_t end) const {
  auto* const registers = reinterpret_cast<float*>(scratch);
  auto* const slots = reinterpret_cast<simd::Slot*>(registers + registers_ * tile);
  const auto home = [&](int slot) { return registers + slots_[slot].home_register * tile; };
  const auto load_into_home = [&](const Load& load, int64_t first, int64_t last) {
    float* const to = slots[load.slot].data = home(load.slot);
    const std::byte* const from = operands[load.index];
    load.is_bool ? gather(load.walk, reinterpret_cast<const uint8_t*>(from), first, last, to)
                 : gather(load.walk, reinterpret_cast<const float*>(from), first, last, to);
  };

  for (int slot = 0; slot < std::ssize(slots_); ++slot) {
    slots[slot] = {home(slot), slots_[slot].is_uniform ? 0 : -1};
  }
  for (const auto& [slot, value] : constants_) simd::fill(home(slot), simd::max_lanes, value);
  for (const Load& load : loads_) {
    if (!slots_[load.slot].is_uniform) continue;
    load_into_home(load, 0, 1);
    simd::fill(home(load.slot), simd::max_lanes, *home(load.slot));
  }

  for (int64_t first = begin; first < end; first += tile) {
    const int64_t count = std::min(tile, end - first), padded = round_up(count, simd::max_lanes);
    // The loops run over whole vectors, so a ragged last tile must go through registers.
    const bool is_whole = count == padded;
    std::array<const float*, 8> ahead = {};
    size_t streams = 0;
    const auto prefetch_after = [&](const float* current) {
      auto* const known = ahead.begin() + streams;
      if (end - begin < least_to_prefetch || first + 2 * tile > end || known == ahead.end()) return;
      if (std::find(ahead.begin(), known, current + tile) == known)
        ahead[streams++] = current + tile;
    };
    for (const Load& load : loads_) {
      if (slots_[load.slot].is_uniform) continue;
      const int64_t row = load.walk.inner().size;
      if (load.is_direct && is_whole && first % row + count <= row) {
        slots[load.slot].data =
            reinterpret_cast<float*>(operands[load.index]) + load.walk.offsets(first).first;
        if (load.walk.axes.size() == 1) prefetch_after(slots[load.slot].data);
      } else {
        load_into_home(load, first, first + count);
      }
    }
    for (const Transfer& store : stores_) {
      if (sums_) break;
      float* const in_result = reinterpret_cast<float*>(results[store.index]) + first;
      slots[store.slot].data = store.is_direct && is_whole ? in_result : home(store.slot);
      if (!store.is_bool) prefetch_after(in_result);
    }

    simd::run_tile(instructions_, slots, padded, {ahead.data(), streams});

    for (const Transfer& store : stores_) {
      const float* const from = home(store.slot);
      if (sums_) {
        float sum = 0;
        simd::reduce_rows(Reduction::sum, from, 1, count, &sum);
        *reinterpret_cast<double*>(results[store.index]) += sum;
      } else if (store.is_bool) {
        std::copy_n(from, count, reinterpret_cast<bool*>(results[store.index]) + first);
      } else if (slots[store.slot].data == from) {
        std::copy_n(from, count, reinterpret_cast<float*>(results[store.index]) + first);
      }
    }
  }
}

}  // namespace taut::cpu
