#include "support/random_graphs.hpp"

#include "ir/rewrite.hpp"
#include "support/regions.hpp"

namespace taut {
namespace {

// Random numbers are drawn one to a statement, since compilers order arguments differently.

Ints shuffled(Ints values, std::mt19937& random) {
  for (int64_t i = 1; i < std::ssize(values); ++i) {
    std::swap(values[i], values[random_below(i + 1, random)]);
  }
  return values;
}

/// Up to four axes with this many elements.
Shape random_shape(int64_t size, std::mt19937& random) {
  Shape shape(1 + random_below(4, random), 1);
  for (int64_t factor = 2; size > 1; ++factor) {
    for (; size % factor == 0; size /= factor) {
      shape[random_below(std::ssize(shape), random)] *= factor;
    }
  }
  return shape;
}

Value random_slice(Value x, std::mt19937& random) {
  Box box = {Ints(x.rank(), 0), Ints(x.rank(), 1)};
  Shape shape = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (random_below(2, random) == 0) continue;
    const int64_t step = Ints{1, 1, 2, -1, -2}[random_below(5, random)];
    const int64_t skipped = random_below(shape[axis] / 2 + 1, random);
    box.starts[axis] = step > 0 ? skipped : shape[axis] - 1 - skipped;
    box.steps[axis] = step;
    shape[axis] = ceil_div(shape[axis] - skipped, std::abs(step));
  }
  return slice(x, box, shape);
}

class Generator {
 public:
  Generator(uint32_t seed, int depth) : random_(seed), depth_(depth) {}

  Graph generate() && {
    // Few shapes, so that values often fit each other as they are.
    const std::vector<Shape> shapes = {{6, 6}, {6, 6}, {6, 6}, {2, 3, 6}, {8, 8}, {6}};
    for (const Role role : {Role::data, Role::data, Role::weight, Role::weight, Role::statistic,
                            Role::statistic, Role::statistic}) {
      const TensorType type = {DType::f32, shapes[below(std::ssize(shapes))]};
      values_.push_back(graph_.add_input(fmt::format("in{}", values_.size()), type, role));
    }
    const Values inputs = values_;
    Value total = full(graph_, {}, 0);
    for (int64_t count = 3 + below(20); count > 0; --count) {
      const Value y = add_random_op();
      if (count == 1 || below(4) == 0) {
        const Value weighted = sin(y) * constant(graph_, random_tensor(y.type(), random_));
        total = total + sum_to(weighted, {}) / static_cast<double>(y.size());
      }
    }
    graph_.outputs.push_back({"total", total});
    for (int64_t count = below(3); count > 0; --count) graph_.outputs.push_back({"", pick()});
    for (size_t i = 4; i < inputs.size(); ++i) {
      const Value state = inputs[i], other = inputs[4 + below(3)];
      const Value source = shaped(below(2) == 0 ? other : pick(), state.shape());
      graph_.updates.push_back({state, below(2) == 0 ? source : 0.5 * state + source});
    }
    return std::move(graph_);
  }

 private:
  int64_t below(int64_t count) { return random_below(count, random_); }

  /// Often the newest, which makes chains.
  Value pick() { return below(2) == 0 ? values_.back() : values_[below(std::ssize(values_))]; }

  /// Cuts or repeats `x` to fill a shape.
  Value shaped(Value x, const Shape& shape) {
    const int64_t size = element_count(shape);
    if (x.size() == size) return reshape(x, shape);
    if (x.size() == 1) return broadcast_to(reshape(x, {}), shape);
    const Shape rows = {ceil_div(size, x.size()), x.size()};
    const Value repeated = broadcast_to(reshape(x, {x.size()}), rows);
    return reshape(slice_axis(reshape(repeated, {repeated.size()}), 0, 0, size), shape);
  }

  /// Of this shape, and perhaps broadcast along an axis.
  Value partner(const Shape& shape) {
    Shape stored = shape;
    if (below(3) == 0) stored[below(std::ssize(shape))] = 1;
    return broadcast_to(shaped(pick(), stored), shape);
  }

  Value random_elementwise(Value x) {
    const Value y = partner(x.shape());
    switch (below(9)) {
      case 0: return x + y;
      case 1: return x - y;
      case 2: return tanh(x) * y;
      case 3: return x / (pow(y, 2) + 1);
      case 4: return select(less(x, 0.3), y, -x);
      case 5: return relu(x + 0.3);
      case 6: return sigmoid(1 * x + 0);
      case 7: return x * exp(full_like(x, -0.5));
      default: return map_elements({x, y}, FORMULA(x[0] + x[1], erf(x[0] - x[1])))[below(2)];
    }
  }

  // Values stay near 1, so that rounding errors stay comparable.
  Value random_op(Value x) {
    const int axis = static_cast<int>(below(x.rank()));
    const int64_t size = x.shape()[axis];
    switch (below(14)) {
      case 0:
      case 1:
      case 2: return random_view(x, random_);
      case 3: return mean(x, {axis});
      case 4: return reduce(below(2) == 0 ? Reduction::max : Reduction::log_sum_exp, x, {axis});
      case 5: return softmax(x, axis);
      case 6: {
        const Value right = transpose_matrices(partner({1 + below(6), size}));
        return matmul(move_axis(x, axis, x.rank() - 1), right) / static_cast<double>(size);
      }
      case 7: return concat({x, partner(x.shape())}, axis);
      case 8: return gather(x, random_indices(x, {3}, size), axis);
      case 9: {
        const Value head = slice_axis(x, axis, 0, size / 2);
        return concat({tanh(slice_axis(x, axis, size / 2, size - size / 2)), head}, axis);
      }
      default: return random_elementwise(x);
    }
  }

  Value add_random_op() {
    const Value x = pick();
    const Value y = depth_ > 0 && below(3) == 0 ? random_site(x) : random_op(x);
    if (y.size() <= 1000) values_.push_back(y);
    return y;
  }

  /// Returns `results` values of the type of the operand `first_real`. For a loop, where that is 2,
  /// a condition comes before them.
  Region random_region(const Values& operands, size_t first_real, size_t results) {
    Generator inner(random_(), depth_ - 1);
    const Values inputs = add_inputs_like(inner.graph_, operands);
    inner.values_ = Values(inputs.begin() + first_real, inputs.end());
    for (int64_t count = below(5); count > 0; --count) inner.add_random_op();
    Values outputs;
    if (first_real > 0) outputs = {below(2) == 0 ? inputs[1] : less(inputs[0], 1)};
    while (results-- > 0) {
      const Value y = inner.shaped(inner.pick(), operands[first_real].shape());
      outputs.push_back(below(3) == 0 ? y : sin(y));
    }
    return finish_region(std::move(inner.graph_), outputs);
  }

  /// Calls, a branch or a loop, which may take one value twice and read only some.
  Value random_site(Value x) {
    Values operands = {x, below(2) == 0 ? x : partner(x.shape())};
    operands.push_back(pick());
    Values results;
    if (const int64_t kind = below(3); kind == 0) {
      const Region body = random_region(operands, 0, 2);
      for (int64_t count = below(3); count >= 0; --count) {
        results = call(graph_, body, operands);
        std::ranges::copy(results, operands.begin());
      }
    } else if (kind == 1) {
      const If op = {random_region(operands, 0, 2), random_region(operands, 0, 2)};
      operands.insert(operands.begin(), less(shaped(graph_.inputs().back(), {}), 0.123));
      results = emit_all(op, operands);
    } else {
      operands.insert(operands.begin(), {index_constant(graph_, below(4)), true_constant(graph_)});
      results = emit_all(Loop{random_region(operands, 2, 2), 3}, operands);
    }
    values_.push_back(results[1]);
    return results[0];
  }

  std::mt19937 random_;
  /// How many levels of regions may lie below this graph.
  int depth_;
  Graph graph_;
  Values values_;
};

}  // namespace

Value random_view(Value x, std::mt19937& random) {
  switch (random_below(4, random)) {
    case 0: return reshape(x, random_shape(x.size(), random));
    case 1: return transpose(x, shuffled(indices_up_to(x.rank()), random));
    case 2: return random_slice(x, random);
    default: break;
  }
  Shape shape = x.shape();
  if (x.rank() < 4 && random_below(2, random) == 0) shape.insert(shape.begin(), 1);
  for (int64_t& size : shape) size = size == 1 ? 1 + random_below(3, random) : size;
  return broadcast_to(x, shape);
}

Graph random_graph(uint32_t seed, int depth) { return Generator(seed, depth).generate(); }

}  // namespace taut
