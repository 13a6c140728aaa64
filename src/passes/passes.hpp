#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>

#include "ir/graph.hpp"
#include "taut/experimental.hpp"
#include "taut/recompute.hpp"

// Each pass takes a verified graph and leaves one with the same data inputs, whose outputs, updates
// and gates have the same values. Nodes that are no longer used are left for remove_dead_code, and
// a pass returns whether it may have left any. Only slice_batch differs, as it says.

namespace taut {

/// Runs `pass` and, if need be, remove_dead_code on the graph, and on the regions of every Call, If
/// and Loop that stays, outermost first. A region that was shared is visited once, and is still
/// shared.
void run_everywhere(Graph& graph, const std::function<bool(Graph&)>& pass);

/// Moves the small constants that an If or a Loop captures into its regions, where they can be
/// folded and fused. It finds its own way into regions.
bool sink_constants(Graph& graph);

/// Deletes the nodes that no output, update or gate depends on. Inputs stay.
void remove_dead_code(Graph& graph);

/// Makes the readers of a node read an earlier one with the same op and operands.
bool merge_duplicates(Graph& graph);

/// Replaces each Call by its body, to any depth.
bool inline_calls(Graph& graph);

/// Makes the calls of equal graphs call one graph, at any depth, so that it is differentiated and
/// compiled once.
void share_equal_callees(Graph& graph);

/// Removes the markers, which mean nothing once gradients have been taken.
bool remove_markers(Graph& graph);

inline constexpr int64_t max_folded_bytes = 1 << 20;

/// Evaluates the nodes that read only constants, and replaces an If on a constant by that branch.
/// Broadcasts stay, since they take no memory, and so do markers, calls, loops, checks that fail,
/// nodes with an operand or result above max_folded_bytes, and comparisons that make a table of
/// two vectors, in which fuse_attention may find a mask.
bool fold_constants(Graph& graph);

/// The same, with those comparisons.
bool fold_tables(Graph& graph);

/// Replaces a scatter that overwrites every element in order by its updates. That is how
/// TorchScript's exporter writes an assignment to a slice, such as all the keys of a mask.
bool remove_whole_scatters(Graph& graph);

/// Applies algebraic identities until none is left: chains of views collapse, arithmetic with 0
/// and 1 goes, work moves in front of broadcasts, and a sum of sparse gradients is built in one
/// buffer. Results may differ in rounding, in the sign of a zero, and where a power becomes a root
/// of -inf.
bool simplify(Graph& graph);

/// Computes each op on f16 or bf16 in f32, where the kernels are, and rounds its results as before.
bool widen_halves(Graph& graph);

/// Makes each f32 product and convolution a Mixed one, whose operands are rounded to `narrow`. A
/// value is rounded before it is transposed or reshaped, so that merge_duplicates leaves one
/// rounded copy, and that copy is what the backward pass keeps. In bf16, attention and the fused
/// projection round inside their kernels. The products that `stays` picks are left alone, and so
/// are those that read positions or compute angles or indices. It finds its own way into regions,
/// and leaves no dead code.
void round_products(Graph& graph, DType narrow, const std::function<bool(const Node&)>& stays);

/// Cuts the products with the named weights into slices. A weight that may change and is cut
/// becomes an input for each slice, which its gathers follow. Throws InputError for a weight that
/// has no product.
void serialize_products(Graph& graph,
                        const std::map<std::string, experimental::Serialization>& by_weight);

/// Does the same to each matrix of more than `most_bytes` that a product, a gather or a fused
/// projection reads. A packed matrix counts with the size that it has once it is widened.
void slice_weights(Graph& graph, int64_t most_bytes);

/// Makes a graph whose outputs are sums over a batch into one for a slice of that batch: a new i64
/// input named `index` says which of `count`. Over all slices, its outputs and their gradients add
/// up to the old ones. Returns false, and leaves the outputs as they were, if it cannot prove that.
bool slice_batch(Graph& graph, int64_t count, std::string_view index);

/// Makes one Dequantize of bytes that are looked up in a table of levels and scaled by block.
bool find_dequantize(Graph& graph);

/// Makes a product of at most `max_rows` read a Dequantize in place of a stored matrix of 8-bit
/// integers that is cast, and scaled by row or by column. The matrix's other readers stay as they
/// are.
bool find_scaled_bytes(Graph& graph, int64_t max_rows);

/// Makes one QuantizedMatMul of a product of at most `max_rows` and the Dequantize that it reads,
/// if the codes have 4 bits, or have 8 and are evenly spaced.
bool fuse_dequantize(Graph& graph, int64_t max_rows);

/// Replaces each IntegerMatMul by a product in f32.
bool expand_integer_products(Graph& graph);

/// Makes a lookup in a narrow or packed table widen only the rows that it reads.
bool gather_before_widening(Graph& graph);

/// Moves the nodes that widen a weight to just before its first reader, so that one weight at a
/// time is wide.
///
/// Expects: no dead code, which would count as a reader.
void widen_lazily(Graph& graph);

/// Makes one node of GELU, by erf or by tanh, in whichever order its factors come.
bool find_gelu(Graph& graph);

/// Makes one Norm of a layer norm or an RMS norm that is spelled out along the last axis.
///
/// Expects: no duplicates.
bool find_norms(Graph& graph);

/// Makes one Attention of softmax(q k' + masks) v, with any scaling and dropout, unless something
/// else reads the scores or the weights, or there are too few queries. Masks
/// become spans and rows where MaskReader can describe them, and repeated heads of keys and values
/// are shared.
///
/// Expects: no dead code.
bool fuse_attention(Graph& graph, int64_t min_queries, int64_t min_masked_queries);

/// Makes one ProjectedEntropy of a product with many columns and its cross-entropy, unless
/// something else reads the logits. If that is only an arg max, their log-sum-exp or a weighted sum
/// over the classes, as in label smoothing, it makes a ProjectedSummary.
///
/// Expects: no dead code.
bool fuse_entropy(Graph& graph);

/// Takes the losses of a fused projection from its gradient, so that the logits are computed once.
/// That cannot be if the weight of a row depends on the losses, as in a focal loss.
bool merge_entropy_passes(Graph& graph);

/// Makes each fused projection hold at most this many bytes of logits, though of 16 rows at least.
bool limit_entropy_chunks(Graph& graph, int64_t bytes);

/// Turns each tree of f32 and bool elementwise nodes into one Map, so that the values inside it
/// are never stored. Before autodiff, this also makes the backward pass compute them again.
///
/// Expects: no dead code, which would count as a reader.
bool fuse_elementwise(Graph& graph);

/// Makes one Fused of a node that can be a head, and the Maps that wait for nothing later.
///
/// Expects: no dead code.
bool fuse_epilogues(Graph& graph, const std::function<bool(const Node&)>& can_be_head);

/// Moves a fixed factor for each channel, such as a BatchNorm's in evaluation, into the fixed
/// weights of the convolution before it.
///
/// Expects: no dead code.
bool fold_channel_factors(Graph& graph);

/// Turns what is computed from fixed weights alone into further fixed inputs, each with its
/// formula, unless it would take more memory than they do.
bool prepare_weights(Graph& graph);

using CostOf = std::function<double(const Node&)>;

/// The most that is live at once if the nodes run unfused and in their order, results aside.
int64_t estimate_live_bytes(const Graph& graph);

/// Computes values again rather than keep them, to bring that estimate down to `limit` or as near
/// as it goes. It changes nothing if that would take several times the graph's own cost. The copies
/// are named x__re. Markers hold them in their places, so merge_duplicates must not follow.
bool recompute(Graph& graph, int64_t limit, const CostOf& cost_of);

/// Recompute's choice, with the globs resolved to names.
struct Marks {
  Recompute::Mode mode = Recompute::Mode::marked;
  std::set<std::string> dropped, kept;
  bool operator==(const Marks&) const = default;
};

/// Adds the names of the values that marked views show, since a view may not outlive the passes.
void mark_under_views(const Graph& graph, Marks& marks);

/// Like `recompute`, for the marked values that would be held across the peak. The results of
/// Dequantize always count as marked.
bool recompute_marked(Graph& graph, const Marks& marks);

}  // namespace taut
