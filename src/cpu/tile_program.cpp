#include "cpu/tile_program.hpp"

#include <array>
#include <set>

#include "ops/constant.hpp"
#include "ops/rules.hpp"

namespace taut::cpu {
namespace {

// Fewer elements than this are probably in the cache already.
constexpr int64_t least_to_prefetch = 1 << 18;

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

bool TileProgram::can_run(const Graph& body) {
  const auto is_held = [](Value x) {
    return x.dtype() == DType::f32 || x.dtype() == DType::boolean;
  };
  return std::ranges::all_of(body.nodes(), [&](const auto& node) {
    return std::ranges::all_of(node->operands, is_held) &&
           (is_held(node->result()) ||
            (node->op.template as<Cast>() && is_half(node->types[0].dtype)));
  });
}

TileProgram::TileProgram(const Graph& body, const std::vector<Walk>& operands, Sum sum,
                         const Staged& staged)
    : sum_(sum) {
  translate(body, operands);
  for (const int64_t index : staged.operands) {
    loads_[index].is_staged = true;
    slots_[loads_[index].slot].is_uniform = false;
  }
  for (const int64_t index : staged.results) stores_[index].is_staged = true;
  if (sum == Sum::none) choose_direct_stores();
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
    loads_.push_back(
        {{loads_.size(), slot, input.dtype(), !is_bool && walk.inner().first == 1}, walk});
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
    stores_.push_back({stores_.size(), slot, output.value.dtype(), false});
  }
}

// A result may lie over an operand, so it goes straight to memory only once no operand is read.
void TileProgram::choose_direct_stores() {
  for (auto step = instructions_.rbegin(); step != instructions_.rend(); ++step) {
    for (Transfer& store : stores_)
      store.is_direct |= store.slot == step->result && store.dtype == DType::f32;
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

TileRun::TileRun(const TileProgram& program, std::byte* const* operands, std::byte* const* results,
                 std::byte* scratch)
    : program_(program),
      operands_(operands),
      results_(results),
      registers_(reinterpret_cast<float*>(scratch)),
      slots_(reinterpret_cast<simd::Slot*>(registers_ + program.registers_ * TileProgram::tile)) {
  for (int slot = 0; slot < std::ssize(program.slots_); ++slot) {
    slots_[slot] = {home(slot), program.slots_[slot].is_uniform ? 0 : -1};
  }
  for (const auto& [slot, value] : program.constants_)
    simd::fill(home(slot), simd::max_lanes, value);
  for (const TileProgram::Load& load : program.loads_) {
    if (!program.slots_[load.slot].is_uniform) continue;
    load_into_home(load, {0, 1, 1, 1});
    simd::fill(home(load.slot), simd::max_lanes, *home(load.slot));
  }
}

float* TileRun::home(int slot) const {
  return registers_ + program_.slots_[slot].home_register * TileProgram::tile;
}

void TileRun::load_into_home(const TileProgram::Load& load, const Block& tile) const {
  const std::byte* const from = operands_[load.index];
  float* to = slots_[load.slot].data = home(load.slot);
  for (int64_t row = 0; row < tile.rows; ++row, to += tile.columns) {
    const int64_t first = tile.first + row * tile.pitch, end = first + tile.columns;
    load.dtype == DType::boolean
        ? gather(load.walk, reinterpret_cast<const uint8_t*>(from), first, end, to)
        : gather(load.walk, reinterpret_cast<const float*>(from), first, end, to);
  }
}

void TileRun::store_from_home(const TileProgram::Transfer& store, const Block& tile) const {
  std::byte* const to = results_[store.index];
  const float* from = home(store.slot);
  for (int64_t row = 0; row < tile.rows; ++row, from += tile.columns) {
    const int64_t first = tile.first + row * tile.pitch;
    if (program_.sum_ == TileProgram::Sum::squares) {
      *reinterpret_cast<double*>(to) += simd::sum_squares(from, tile.columns);
    } else if (program_.sum_ == TileProgram::Sum::elements) {
      float sum = 0;
      simd::reduce_rows(Reduction::sum, from, 1, tile.columns, &sum);
      *reinterpret_cast<double*>(to) += sum;
    } else if (store.dtype == DType::f32) {
      std::copy_n(from, tile.columns, reinterpret_cast<float*>(to) + first);
    } else if (store.dtype == DType::boolean) {
      std::copy_n(from, tile.columns, reinterpret_cast<bool*>(to) + first);
    } else {
      simd::round_to(store.dtype, from, tile.columns, reinterpret_cast<uint16_t*>(to) + first);
    }
  }
}

/// The next tile starts `ahead` elements on, and is prefetched unless that is 0.
void TileRun::run_tile(const Block& tile, const float* head, int64_t ahead) const {
  const int64_t count = tile.rows * tile.columns, padded = round_up(count, simd::max_lanes);
  // The loops run over whole vectors, so a ragged tile must go through registers.
  const bool is_whole = count == padded && tile.rows == 1;
  std::array<const float*, 8> streams = {};
  auto* known = streams.begin();
  const auto prefetch_after = [&](const float* current) {
    if (ahead > 0 && known != streams.end() &&
        std::find(streams.begin(), known, current + ahead) == known)
      *known++ = current + ahead;
  };
  for (const TileProgram::Load& load : program_.loads_) {
    if (program_.slots_[load.slot].is_uniform || load.is_staged) continue;
    float*& data = slots_[load.slot].data;
    auto* const operand = reinterpret_cast<float*>(operands_[load.index]);
    const int64_t row = load.walk.inner().size;
    if (head && load.index == 0) {
      data = count == padded ? const_cast<float*>(head)
                             : std::copy_n(head, count, home(load.slot)) - count;
    } else if (load.is_direct && is_whole && load.walk.axes.size() == 1) {
      prefetch_after(data = operand + tile.first);
    } else if (load.is_direct && is_whole && tile.first % row + count <= row) {
      data = operand + load.walk.offsets(tile.first).first;
    } else {
      load_into_home(load, tile);
    }
  }
  for (const TileProgram::Transfer& store : program_.stores_) {
    if (program_.sum_ != TileProgram::Sum::none || store.dtype != DType::f32 || store.is_staged)
      continue;
    float* const in_result = reinterpret_cast<float*>(results_[store.index]) + tile.first;
    slots_[store.slot].data = store.is_direct && is_whole ? in_result : home(store.slot);
    if (tile.rows == 1) prefetch_after(in_result);
  }

  simd::run_tile(program_.instructions_, slots_, padded, {streams.begin(), known});

  for (const TileProgram::Transfer& store : program_.stores_) {
    if (slots_[store.slot].data == home(store.slot) && !store.is_staged)
      store_from_home(store, tile);
  }
}

void TileRun::range(int64_t begin, int64_t end, const float* head) const {
  constexpr int64_t tile = TileProgram::tile;
  const bool prefetches = program_.loads_[0].walk.size() >= least_to_prefetch;
  for (int64_t first = begin; first < end; first += tile) {
    run_tile({first, 1, std::min(tile, end - first), 0}, head ? head + (first - begin) : nullptr,
             prefetches && first + 2 * tile <= end ? tile : 0);
  }
}

void TileRun::staged_tile(int64_t first, int64_t count) const {
  const int64_t size = program_.loads_[0].walk.size();
  const bool prefetches = size >= least_to_prefetch && first + 2 * TileProgram::tile <= size;
  run_tile({first, 1, count, 0}, nullptr, prefetches ? count : 0);
}

void TileRun::block(const Block& block, const float* head) const {
  const auto [first, rows, columns, pitch] = block;
  if (rows == 1 || columns == pitch) return range(first, first + rows * columns, head);
  constexpr int64_t tile = TileProgram::tile;
  const int64_t band = std::max<int64_t>(tile / columns, 1);
  for (int64_t row = 0; row < rows; row += band) {
    for (int64_t column = 0; column < columns; column += tile) {
      run_tile({first + row * pitch + column, std::min(band, rows - row),
                std::min(tile, columns - column), pitch},
               head + row * columns + column, row + 1 < rows ? pitch : 0);
    }
  }
}

}  // namespace taut::cpu
