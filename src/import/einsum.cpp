#include "import/einsum.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <map>

#include "ops/elementwise.hpp"
#include "ops/matmul.hpp"
#include "ops/reduce.hpp"
#include "ops/shape.hpp"

namespace taut {
namespace {

/// NumPy's own limit. Choosing their order takes time in the fourth power of their number.
constexpr size_t max_operands = 64;

/// One for each axis: a letter, or for the axes under "..." a number that is -1 at the last.
using Labels = Ints;

bool has(const Labels& labels, int64_t label) { return std::ranges::count(labels, label) > 0; }

Labels those_of(Labels labels, const std::function<bool(int64_t)>& test) {
  std::erase_if(labels, std::not_fn(test));
  return labels;
}

/// `hidden` is the number of axes that "..." stands for.
Labels parse_term(std::string_view term, int64_t hidden) {
  Labels labels;
  const size_t dots = term.find("...");
  for (size_t i = 0; i < term.size(); ++i) {
    if (i == dots) {
      for (int64_t label = -hidden; label < 0; ++label) labels.push_back(label);
      i += 2;
    } else {
      require(std::isalpha(static_cast<unsigned char>(term[i])) != 0, "\"{}\" is not a valid term",
              term);
      labels.push_back(term[i]);
    }
  }
  return labels;
}

struct Labelled {
  Value value;
  Labels labels;

  int axis_of(int64_t label) const {
    return static_cast<int>(std::ranges::find(labels, label) - labels.begin());
  }
  Ints axes_of(Labels wanted) const {
    for (int64_t& label : wanted) label = axis_of(label);
    return wanted;
  }
  Shape sizes_of(const Labels& wanted) const { return permute(value.shape(), axes_of(wanted)); }
  Value arranged(const Labels& order) const { return transpose(value, axes_of(order)); }
};

/// Leaves each label once, by taking diagonals.
Labelled without_repeats(Labelled x) {
  for (int second = x.value.rank(); second-- > 0;) {
    const int first = x.axis_of(x.labels[second]), last = x.value.rank() - 1;
    if (first == second) continue;
    const int64_t size = x.value.shape()[first];
    require(size == x.value.shape()[second],
            "axes {} and {} of {} have one label, but differ in size", first, second,
            x.value.type());
    const Value square = move_axis(move_axis(x.value, second, last), first, last);
    const Shape others = part_of(square.shape(), 0, last - 1);
    Box diagonal = Box::from_origin(last);
    diagonal.steps.back() = size + 1;
    const Value picked =
        slice(reshape(square, joined(others, {size * size})), diagonal, joined(others, {size}));
    x = {move_axis(picked, last - 1, first), without_axis(x.labels, second)};
  }
  return x;
}

Labelled summed_to(const Labelled& x, const Labels& needed) {
  const Labels kept = those_of(x.labels, [&](int64_t label) { return has(needed, label); });
  const Labels gone = those_of(x.labels, [&](int64_t label) { return !has(needed, label); });
  return {reshape(sum(x.value, x.axes_of(gone)), x.sizes_of(kept)), kept};
}

/// The product of a and b, summed over the labels that are not `needed` afterwards.
Labelled contract(Labelled a, Labelled b, const Labels& needed) {
  a = summed_to(a, joined(needed, b.labels));
  b = summed_to(b, joined(needed, a.labels));
  const Labels batch =
      those_of(a.labels, [&](int64_t l) { return has(b.labels, l) && has(needed, l); });
  const Labels depth = those_of(a.labels, [&](int64_t l) { return !has(needed, l); });
  const Labels rows = those_of(a.labels, [&](int64_t l) { return !has(b.labels, l); });
  const Labels columns = those_of(b.labels, [&](int64_t l) { return !has(a.labels, l); });

  const auto as_matrices = [&](const Labelled& x, const Labels& first, const Labels& second) {
    return reshape(x.arranged(joined(joined(batch, first), second)),
                   joined(x.sizes_of(batch),
                          {element_count(x.sizes_of(first)), element_count(x.sizes_of(second))}));
  };
  const Value left = as_matrices(a, rows, depth), right = as_matrices(b, depth, columns);
  const Labels front = joined(batch, rows);
  return {reshape(depth.empty() ? left * right : matmul(left, right),
                  joined(a.sizes_of(front), b.sizes_of(columns))),
          joined(front, columns)};
}

/// Replaces the two operands whose product is smallest by that product.
void contract_cheapest_pair(std::vector<Labelled>& operands, const Labels& output) {
  struct Pair {
    double size = INFINITY;
    size_t first = 0, second = 1;
    Labels needed;
  } best;
  for (size_t second = 1; second < operands.size(); ++second) {
    for (size_t first = 0; first < second; ++first) {
      Pair pair = {1, first, second, output};
      for (size_t other = 0; other < operands.size(); ++other) {
        if (other != first && other != second)
          pair.needed = joined(pair.needed, operands[other].labels);
      }
      const Labelled &a = operands[first], &b = operands[second];
      for (const int64_t size :
           joined(a.sizes_of(those_of(a.labels, [&](int64_t l) { return has(pair.needed, l); })),
                  b.sizes_of(those_of(b.labels, [&](int64_t l) {
                    return has(pair.needed, l) && !has(a.labels, l);
                  })))) {
        pair.size *= static_cast<double>(size);
      }
      if (pair.size < best.size) best = pair;
    }
  }
  operands[best.first] = contract(operands[best.first], operands[best.second], best.needed);
  operands.erase(operands.begin() + static_cast<int64_t>(best.second));
}

/// An axis of size 1 stretches to that of its label elsewhere.
void broadcast_together(std::vector<Labelled>& operands) {
  std::map<int64_t, int64_t> sizes;
  for (const Labelled& x : operands) {
    for (const int64_t label : x.labels) {
      int64_t& size = sizes.try_emplace(label, 1).first->second;
      size = broadcast_shapes({size}, x.sizes_of({label}))[0];
    }
  }
  for (Labelled& x : operands) {
    Shape shape;
    for (const int64_t label : x.labels) shape.push_back(sizes[label]);
    x.value = broadcast_to(x.value, shape);
  }
}

}  // namespace

Value einsum(std::string_view equation, const Values& operands) {
  require<UnsupportedError>(operands.size() <= max_operands,
                            "it has {} inputs, and the limit is {}", operands.size(), max_operands);
  std::string text(equation);
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  std::string_view terms = std::string_view(text).substr(0, arrow);
  require(std::ranges::count(terms, ',') + 1 == std::ssize(operands),
          "the equation \"{}\" does not have {} terms", equation, operands.size());

  std::vector<Labelled> inputs;
  Labels all;
  int64_t hidden = 0;
  for (const Value x : operands) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    const int64_t unnamed = x.rank() - std::ssize(parse_term(term, 0));
    const Labels labels = parse_term(term, unnamed);
    require(std::ssize(labels) == x.rank(), "the term \"{}\" does not fit {}", term, x.type());
    hidden = std::max(hidden, unnamed);
    all = joined(all, labels);
    inputs.push_back(without_repeats({x, labels}));
  }
  broadcast_together(inputs);

  Labels once = those_of(all, [&](int64_t l) { return l > 0 && std::ranges::count(all, l) == 1; });
  std::ranges::sort(once);
  const Labels output = arrow == std::string::npos ? joined(parse_term("...", hidden), once)
                                                   : parse_term(text.substr(arrow + 2), hidden);
  for (const int64_t label : output) {
    require(has(all, label) && std::ranges::count(output, label) == 1,
            "the output's label '{}' is repeated, or in no input", static_cast<char>(label));
  }

  while (inputs.size() > 1) contract_cheapest_pair(inputs, output);
  return summed_to(inputs[0], output).arranged(output);
}

}  // namespace taut
