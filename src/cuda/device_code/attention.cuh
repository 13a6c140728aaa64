#pragma once

// Flash attention. A block keeps Form::block_rows queries or keys in shared memory, and goes
// through the others in tiles, so no weights are stored. It skips the tiles that the mask hides.
// One kernel makes the queries' gradients and another the keys', so that neither adds to another
// block's rows.

#include "attention_head.cuh"
#include "tiles.cuh"

constexpr int tile_rows = 32;

/// Fills the first `count` rows of a panel from `first` on, with zeros where the matrix ends.
template <int count, int columns, int width>
void load(Panel<width> to, Matrix<f32> from, Rows rows, int first) {
#pragma unroll 4
  for (int i = threadIdx.x; i < count * width; i += blockDim.x) {
    const int row = first + i / width, column = i % width;
    to(i / width, column) =
        row < rows.count && column < columns ? from(rows.first + row, column) : 0;
  }
}

template <int columns, int width>
__forceinline__ void store(Tile<width>& from, Matrix<f32> to, Rows rows, int first) {
  from.for_each([&](int own, int column, f32 x) {
    const int row = first + from.row(own);
    if (row < rows.count && column < columns) to(rows.first + row, column) = x;
  });
}

/// The panels of one block: q or k with dy or v, first for a tile and then for the block's own
/// rows.
template <class Form>
struct Panels {
  using Deep = Panel<(Form::depth + 7) / 8 * 8>;
  using Broad = Panel<(Form::width + 7) / 8 * 8>;
  using DeepTile = Tile<Deep::pitch - 4>;
  using BroadTile = Tile<Broad::pitch - 4>;

  Deep tile = {dynamic_shared_memory()};
  Broad tile_values = {&tile(tile_rows, 0)};
  Deep own = {&tile_values(tile_rows, 0)};
  Broad own_values = {&own(Form::block_rows, 0)};

  __forceinline__ Tile<tile_rows> products() const {
    return times_transposed<Form::rounds, tile_rows>(own, tile);
  }
  __forceinline__ Tile<tile_rows> value_products() const {
    return times_transposed<Form::rounds, tile_rows>(own_values, tile_values);
  }
};

/// A block that owns the queries from `first` on.
template <class Form>
struct QueryBlock : Panels<Form> {
  using Scores = Tile<tile_rows>;

  Head<Form> head;
  int first;
  Query query[2];
  f32 largest[2], sum[2] = {};

  __forceinline__ QueryBlock(const Head<Form>& given, int start) : head(given), first(start) {
    load<Form::block_rows, Form::depth>(this->own, head.q, head.queries, first);
    query[0] = head.query(first + Scores::row(0)), query[1] = head.query(first + Scores::row(1));
    largest[0] = largest[1] = -infinity();
  }

  /// Loads each tile of keys that counts, and calls visit(its first key, its scores).
  template <class Visit>
  __forceinline__ void for_each_tile(Visit visit) {
    for (int start = 0; start < head.keys.count; start += tile_rows) {
      bool counts = false;
      Scores().for_each([&](int own, int column, f32) {
        counts |= head.counts(query[own], head.keys.position(start + column), largest[own]);
      });
      if (!__syncthreads_or(counts)) continue;
      load<tile_rows, Form::depth>(this->tile, head.k, head.keys, start);
      load<tile_rows, Form::width>(this->tile_values, head.v, head.keys, start);
      __syncthreads();
      Scores scores = this->products();
      scores.for_each([&](int own, int column, f32& x) {
        x = head.score(query[own], head.keys.position(start + column), x);
      });
      visit(start, scores);
    }
  }

  /// Turns a tile's scores into exponentials after dropout. What the earlier tiles have added up
  /// must then be multiplied by `fade`, since the largest score may have risen.
  __forceinline__ void exponentiate(int start, Scores& scores, f32 (&fade)[2]) {
    f32 top[2] = {largest[0], largest[1]};
    scores.for_each([&](int own, int, f32 x) { top[own] = fmax(top[own], x); });
#pragma unroll
    for (int own = 0; own < 2; ++own) {
      const f32 before = largest[own];
      largest[own] = row_max(top[own]);
      top[own] = largest[own] == -infinity() ? 0 : largest[own];
      fade[own] = __expf(before - top[own]);
      sum[own] *= fade[own];
    }
    scores.for_each([&](int own, int column, f32& x) {
      x = __expf(x - top[own]);
      sum[own] += x;
      x *= head.kept(query[own], head.keys.position(start + column));
    });
  }

  __forceinline__ f32 inverse(int own) const { return head.inverse_of(row_sum(sum[own])); }
};

template <class Form>
__forceinline__ void attend(const Head<Form>& head, int first) {
  if (first >= head.queries.count) return;
  QueryBlock<Form> block(head, first);
  typename Panels<Form>::BroadTile y;
  block.for_each_tile([&](int start, Tile<tile_rows>& scores) {
    f32 fade[2];
    block.exponentiate(start, scores, fade);
    y.for_each([&](int own, int, f32& x) { x *= fade[own]; });
    add_product<Form::rounds>(y, scores, block.tile_values);
  });
  const f32 inverse[2] = {block.inverse(0), block.inverse(1)};
  y.for_each([&](int own, int, f32& x) { x = inverse[own] == 0 ? 0 : x * inverse[own]; });
  store<Form::width>(y, head.y, head.queries, first);
}

/// Writes the queries' statistics and gradients, and adds to the term's gradient.
template <class Form>
__forceinline__ void differentiate_queries(const Head<Form>& head, int first) {
  if (first >= head.queries.count) return;
  QueryBlock<Form> block(head, first);
  load<Form::block_rows, Form::width>(block.own_values, head.dy, head.queries, first);
  f32 dot[2] = {};
  block.for_each_tile([&](int start, Tile<tile_rows>& scores) {
    f32 fade[2];
    block.exponentiate(start, scores, fade);
    dot[0] *= fade[0], dot[1] *= fade[1];
    Tile<tile_rows> dweights = block.value_products();
    scores.for_each([&](int own, int, f32 x, f32 dweight) { dot[own] += x * dweight; }, dweights);
  });

  Statistics statistics[2];
#pragma unroll
  for (int own = 0; own < 2; ++own) {
    const f32 inverse = block.inverse(own), total = row_sum(dot[own]);
    const bool exists = block.query[own].position >= 0;
    statistics[own] = {block.largest[own], exists ? inverse : 0,
                       inverse == 0 ? 0 : total * inverse};
    if (exists && threadIdx.x % 4 == 0)
      head.statistics(head.queries.first + first + Tile<tile_rows>::row(own), 0) = statistics[own];
  }

  typename Panels<Form>::DeepTile dq;
  block.for_each_tile([&](int start, Tile<tile_rows>& scores) {
    Tile<tile_rows> dweights = block.value_products();
    const auto differentiate = [&](int own, int column, f32& x, f32 dweight) {
      const Query query = block.query[own];
      const int key = head.keys.position(start + column);
      const Mask mask = head.mask(query, key);
      x = statistics[own].weight(x) * (dweight * block.head.kept(query, key) - statistics[own].dot);
      if (Form::learns_term && head.adds_term(mask)) atomicAdd(&head.dterm(query.position, key), x);
      x = mask.replaces_score ? 0 : x * head.scale;
    };
    scores.for_each(differentiate, dweights);
    add_product<Form::rounds>(dq, scores, block.tile);
  });
  store<Form::depth>(dq, head.dq, head.queries, first);
}

/// Writes the gradients of the keys and values from `first` on, which `count` heads share.
template <class Form, class HeadAt>
__forceinline__ void differentiate_keys(HeadAt head_at, int count, int first) {
  using Scores = Tile<tile_rows>;
  __shared__ Query queries[tile_rows];
  __shared__ Statistics statistics[tile_rows];
  const Head<Form> shared = head_at(0);
  if (first >= shared.keys.count) return;
  const Panels<Form> panels;
  load<Form::block_rows, Form::depth>(panels.own, shared.k, shared.keys, first);
  load<Form::block_rows, Form::width>(panels.own_values, shared.v, shared.keys, first);
  const int key[2] = {shared.keys.position(first + Scores::row(0)),
                      shared.keys.position(first + Scores::row(1))};
  typename Panels<Form>::DeepTile dk;
  typename Panels<Form>::BroadTile dv;
  for (int member = 0; member < count; ++member) {
    Head<Form> head = head_at(member);
    for (int start = 0; start < head.queries.count; start += tile_rows) {
      __syncthreads();
      if (const int i = threadIdx.x; i < tile_rows) {
        queries[i] = head.query(start + i);
        statistics[i] = queries[i].position < 0
                            ? Statistics()
                            : head.statistics(head.queries.first + start + i, 0);
      }
      __syncthreads();
      bool counts = false;
      Scores().for_each([&](int own, int column, f32) {
        counts |= head.counts(queries[column], key[own], statistics[column].largest);
      });
      if (!__syncthreads_or(counts)) continue;
      load<tile_rows, Form::depth>(panels.tile, head.q, head.queries, start);
      load<tile_rows, Form::width>(panels.tile_values, head.dy, head.queries, start);
      __syncthreads();
      Scores weights = panels.products(), dscores = panels.value_products();
      const auto differentiate = [&](int own, int column, f32& x, f32& dx) {
        const Query query = queries[column];
        const f32 weight = statistics[column].weight(head.score(query, key[own], x));
        const f32 kept = head.kept(query, key[own]);
        x = weight * kept;
        dx = weight * (dx * kept - statistics[column].dot) * head.scale;
        if (head.mask(query, key[own]).replaces_score) dx = 0;
      };
      weights.for_each(differentiate, dscores);
      add_product<Form::rounds>(dv, weights, panels.tile_values);
      add_product<Form::rounds>(dk, dscores, panels.tile);
    }
  }
  store<Form::depth>(dk, shared.dk, shared.keys, first);
  store<Form::width>(dv, shared.dv, shared.keys, first);
}
