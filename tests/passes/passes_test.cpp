#include "passes/passes.hpp"

#include <sstream>

#include "ir/text.hpp"
#include "ir/verify.hpp"
#include "support/graphs.hpp"

namespace taut {
namespace {

/// The text with single spaces for all white space.
std::string flat(const std::string& text) {
  std::istringstream stream(text);
  std::string result;
  for (std::string word; stream >> word;) result += word + " ";
  return result;
}

/// The pass turns the statements `before` into `after`, and the results stay the same.
void expect_rewrite(const std::function<void(Graph&)>& pass, const std::string& inputs,
                    const std::string& before, const std::string& after) {
  Graph graph = parse("graph(" + inputs + ") {" + before + "}");
  const std::vector<Tensor> values = random_inputs(graph);
  const std::vector<Tensor> expected = outputs_and_state(graph, values);
  pass(graph);
  verify(graph);
  remove_dead_code(graph);
  EXPECT_EQ(flat(print(graph)), flat("graph(" + inputs + ") { " + after + " }"));
  EXPECT_TRUE(are_close(outputs_and_state(graph, values), expected, 1e-6)) << print(graph);
}

void expect_unchanged(const std::function<void(Graph&)>& pass, const std::string& inputs,
                      const std::string& body) {
  expect_rewrite(pass, inputs, body, body);
}

TEST(RemoveDeadCode, KeepsInputsAndWhatGatesAndUpdatesNeed) {
  expect_rewrite(remove_dead_code, "%unused: f32[], weight %w: f32[2]", R"(
      %a = neg %w : f32[2]
      %dead = exp %a : f32[2]
      %also_dead = exp %dead : f32[2]
      %b = abs %w : f32[2]
      gate %b
      update %w = %a
      return)",
                 R"(
      %a = neg %w : f32[2]
      %b = abs %w : f32[2]
      gate %b
      update %w = %a
      return)");
}

TEST(MergeDuplicates, MergesWholeChains) {
  expect_rewrite(merge_duplicates, "weight %x: f32[2]", R"(
      %a = neg %x : f32[2]
      %b = neg %x : f32[2]
      %c = softmax %a axis=0 : f32[2]
      %d = softmax %b axis=0 : f32[2]
      gate %b
      update %x = %d
      return %c, %d)",
                 R"(
      %a = neg %x : f32[2]
      %c = softmax %a axis=0 : f32[2]
      gate %a
      update %x = %c
      return %c, %c)");
}

TEST(MergeDuplicates, LeavesWhatOnlyLooksAlike) {
  expect_unchanged(merge_duplicates, "%x: f32[2,2], %y: f32[2,2]", R"(
      %a = softmax %x axis=0 : f32[2,2]
      %b = softmax %x axis=1 : f32[2,2]
      %c = sub %x, %y : f32[2,2]
      %d = sub %y, %x : f32[2,2]
      %e = add %x, %y : f32[2,2]
      %f = constant value=f32[]{0} : f32[]
      %g = constant value=f32[]{-0} : f32[]
      %h = constant value=i32[]{0} : i32[]
      %i = marker %x stops_gradient=false : f32[2,2]
      %j = marker %x stops_gradient=false : f32[2,2]
      return %a, %b, %c, %d, %e, %f, %g, %h, %i, %j)");
}

TEST(InlineCalls, ReachesAnyDepth) {
  expect_rewrite(inline_calls, "%x: f32[2]", R"(
      %y, %same = call %x body=graph(%a: f32[2]) {
        %b = call %a body=graph(%c: f32[2]) {
          %d = neg %c : f32[2]
          return %d
        } : f32[2]
        %e = mul %a, %b : f32[2]
        return %e, %a
      } : f32[2], f32[2]
      return %y, %same)",
                 R"(
      %d = neg %x : f32[2]
      %e = mul %x, %d : f32[2]
      return %e, %x)");
}

TEST(InlineCalls, LeavesMaps) {
  expect_unchanged(inline_calls, "%x: f32[2]", R"(
      %y = map %x body=graph(%a: f32[]) {
        %b = neg %a : f32[]
        return %b
      } : f32[2]
      return %y)");
}

TEST(RemoveMarkers, RemovesBothKindsButNoCheck) {
  expect_rewrite(remove_markers, "%x: f32[2]", R"(
      %a = marker %x stops_gradient=true : f32[2]
      %b = marker %a stops_gradient=false : f32[2]
      %c = check_finite %b subject="b" : f32[2]
      return %b, %c)",
                 R"(
      %c = check_finite %x subject="b" : f32[2]
      return %x, %c)");
}

TEST(FoldConstants, FoldsChainsThroughBroadcasts) {
  expect_rewrite(fold_constants, "%x: f32[2]", R"(
      %a = constant value=f32[2]{1,2} : f32[2]
      %b = constant value=f32[]{3} : f32[]
      %c = broadcast %b shape=[2] : f32[2]
      %d = mul %a, %c : f32[2]
      %e = neg %d : f32[2]
      %y = add %x, %e : f32[2]
      return %y)",
                 R"(
      %e = constant value=f32[2]{-3,-6} : f32[2]
      %y = add %x, %e : f32[2]
      return %y)");
}

TEST(FoldConstants, LeavesBroadcastsLargeTensorsAndWeights) {
  expect_unchanged(fold_constants, "weight %w: f32[2]", R"(
      %a = constant value=f32[2]{1,2} : f32[2]
      %small = broadcast %a shape=[3,2] : f32[3,2]
      %large = broadcast %a shape=[131073,2] : f32[131073,2]
      %sum = reduce_sum %large axes=[0] : f32[1,2]
      %padded = pad %a starts=[0] steps=[1] shape=[262145] : f32[262145]
      %negated = neg %w : f32[2]
      return %small, %sum, %padded, %negated)");
}

TEST(FoldConstants, LeavesAMarkerWhoseGradientMayBeAskedFor) {
  expect_unchanged(fold_constants, "", R"(
      %a = constant value=f32[2]{1,2} : f32[2]
      %watched = marker %a stops_gradient=false : f32[2]
      %y = neg %watched : f32[2]
      return %y)");
}

TEST(Simplify, CollapsesChainsOfViews) {
  expect_rewrite(simplify, "%x: f32[2,3,4]", R"(
      %a = transpose %x perm=[1,0,2] : f32[3,2,4]
      %b = transpose %a perm=[0,2,1] : f32[3,4,2]
      %c = reshape %x shape=[24] : f32[24]
      %d = reshape %c shape=[2,3,4] : f32[2,3,4]
      %e = broadcast %d shape=[2,2,3,4] : f32[2,2,3,4]
      %f = broadcast %e shape=[1,2,2,3,4] : f32[1,2,2,3,4]
      return %b, %f)",
                 R"(
      %b = transpose %x perm=[1,2,0] : f32[3,4,2]
      %f = broadcast %x shape=[1,2,2,3,4] : f32[1,2,2,3,4]
      return %b, %f)");
  expect_unchanged(simplify, "%x: f32[2,3]", R"(
      %a = transpose %x perm=[1,0] : f32[3,2]
      %b = reshape %a shape=[2,3] : f32[2,3]
      %c = transpose %b perm=[1,0] : f32[3,2]
      %d = broadcast %c shape=[2,3,2] : f32[2,3,2]
      %e = reshape %d shape=[12] : f32[12]
      return %e)");
}

TEST(Simplify, FoldsAGuardAgainstNaNIntoItsSoftmax) {
  const auto guarded = [](const std::string& filler) {
    return "%c = constant value=f32[]{" + filler + R"(} : f32[]
      %filler = broadcast %c shape=[2,3] : f32[2,3]
      %s = log %x : f32[2,3]
      %p = softmax %s axis=1 : f32[2,3]
      %bad = is_nan %p : bool[2,3]
      %y = select %bad, %filler, %p : f32[2,3]
      return %y)";
  };
  expect_rewrite(simplify, "%x: f32[2,3]", guarded("0"), R"(
      %s = log %x : f32[2,3]
      %y = guarded_softmax %s axis=1 : f32[2,3]
      return %y)");
  expect_unchanged(simplify, "%x: f32[2,3]", guarded("1"));
}

TEST(WidenHalves, ComputesInF32AndRoundsEachResult) {
  expect_rewrite(widen_halves, "%x: f16[2,3]", R"(
      %t = transpose %x perm=[1,0] : f16[3,2]
      %y = exp %t : f16[3,2]
      return %y)",
                 R"(
      %t = transpose %x perm=[1,0] : f16[3,2]
      %0 = cast %t to=f32 : f32[3,2]
      %1 = exp %0 : f32[3,2]
      %y = cast %1 to=f16 : f16[3,2]
      return %y)");
}

TEST(Simplify, StoresAUniformConstantOnce) {
  expect_rewrite(simplify, "", R"(
      %a = constant value=i32[2,2]{7,7,7,7} : i32[2,2]
      %b = reshape %a shape=[4] : i32[4]
      return %b)",
                 R"(
      %0 = constant value=i32[]{7} : i32[]
      %b = broadcast %0 shape=[4] : i32[4]
      return %b)");
  expect_unchanged(simplify, "", "%a = constant value=i32[3]{7,7,8} : i32[3] return %a");
}

TEST(Simplify, DropsArithmeticWithZeroAndOne) {
  const std::string constants = R"(
      %zero = constant value=f32[]{0} : f32[]
      %one = constant value=f32[]{1} : f32[])";
  expect_rewrite(simplify, "%x: f32[]", constants + R"(
      %no = constant value=bool[]{0} : bool[]
      %yes = constant value=bool[]{1} : bool[]
      %a = add %x, %zero : f32[]
      %b = add %zero, %a : f32[]
      %c = sub %b, %zero : f32[]
      %d = mul %c, %one : f32[]
      %e = mul %one, %d : f32[]
      %f = div %e, %one : f32[]
      %g = pow %f, %one : f32[]
      %h = select %no, %one, %g : f32[]
      %i = select %yes, %h, %one : f32[]
      return %i)",
                 "return %x");
  // Multiplying by zero must stay, since it passes a NaN on to the gate.
  expect_unchanged(simplify, "%x: f32[]", constants + R"(
      %a = sub %zero, %x : f32[]
      %b = div %one, %x : f32[]
      %c = mul %x, %zero : f32[]
      %d = pow %one, %x : f32[]
      %e = add %x, %one : f32[]
      return %a, %b, %c, %d, %e)");
}

TEST(Simplify, SpellsOutSmallPowers) {
  const auto power = [](const std::string& exponent) {
    return "%n = constant value=f32[]{" + exponent + "} : f32[] %y = pow %x, %n : f32[] return %y";
  };
  expect_rewrite(simplify, "%x: f32[]", power("0.5"), "%y = sqrt %x : f32[] return %y");
  expect_rewrite(simplify, "%x: f32[]", power("2"), "%y = mul %x, %x : f32[] return %y");
  expect_rewrite(simplify, "%x: f32[]", power("3"),
                 "%0 = mul %x, %x : f32[] %y = mul %0, %x : f32[] return %y");
  expect_unchanged(simplify, "%x: f32[]", power("4"));
}

TEST(Simplify, WorksBeforeABroadcastWhereThatIsLess) {
  const std::string inputs = "%row: f32[3], %column: f32[2,1]";
  expect_rewrite(simplify, inputs, R"(
      %a = broadcast %row shape=[2,3] : f32[2,3]
      %y = exp %a : f32[2,3]
      return %y)",
                 R"(
      %0 = exp %row : f32[3]
      %y = broadcast %0 shape=[2,3] : f32[2,3]
      return %y)");
  expect_unchanged(simplify, inputs, R"(
      %a = broadcast %row shape=[2,3] : f32[2,3]
      %b = broadcast %column shape=[2,3] : f32[2,3]
      %y = add %a, %b : f32[2,3]
      return %y)");
}

TEST(Simplify, ScattersStraightIntoAnAddend) {
  const std::string inputs = "%x: f32[3], %i: i64[5], %u: f32[5]";
  const auto scatter_into = [](const std::string& number) {
    return "%n = constant value=f32[]{" + number + R"(} : f32[]
      %base = broadcast %n shape=[3] : f32[3]
      %sparse = scatter_add %base, %i, %u axis=0 : f32[3]
      %y = add %sparse, %x : f32[3]
      return %y)";
  };
  expect_rewrite(simplify, inputs, scatter_into("0"),
                 "%y = scatter_add %x, %i, %u axis=0 : f32[3] return %y");
  expect_unchanged(simplify, inputs, scatter_into("1"));
}

TEST(Simplify, TurnsPadsThatTouchIntoOneConcat) {
  expect_rewrite(simplify, "%a: f32[2,1], %b: f32[2,2], %c: f32[2,3]", R"(
      %pa = pad %a starts=[0,0] steps=[1,1] shape=[2,6] : f32[2,6]
      %pb = pad %b starts=[0,1] steps=[1,1] shape=[2,6] : f32[2,6]
      %pc = pad %c starts=[0,3] steps=[1,1] shape=[2,6] : f32[2,6]
      %bc = add %pc, %pb : f32[2,6]
      %y = add %bc, %pa : f32[2,6]
      return %y)",
                 "%y = concat %a, %b, %c axis=1 : f32[2,6] return %y");
  expect_unchanged(simplify, "%a: f32[2,2], %low: f32[1,2]", R"(
      %first = pad %a starts=[0,0] steps=[1,1] shape=[2,6] : f32[2,6]
      %overlapping = pad %a starts=[0,1] steps=[1,1] shape=[2,6] : f32[2,6]
      %apart = pad %a starts=[0,3] steps=[1,1] shape=[2,6] : f32[2,6]
      %stepped = pad %a starts=[0,2] steps=[1,2] shape=[2,6] : f32[2,6]
      %shorter = pad %low starts=[0,2] steps=[1,1] shape=[2,6] : f32[2,6]
      %b = add %first, %overlapping : f32[2,6]
      %c = add %first, %apart : f32[2,6]
      %d = add %first, %stepped : f32[2,6]
      %e = add %first, %shorter : f32[2,6]
      return %b, %c, %d, %e)");
  expect_unchanged(simplify, "%a: f32[2,2]", R"(
      %b = concat %a, %a axis=0 : f32[4,2]
      %c = concat %b, %b axis=1 : f32[4,4]
      return %c)");
}

TEST(FuseElementwise, MakesOneMapWithItsConstantsInside) {
  expect_rewrite(fuse_elementwise, "%x: f32[5], %y: f32[5]", R"(
      %two = constant value=f32[]{2} : f32[]
      %twos = broadcast %two shape=[5] : f32[5]
      %a = mul %x, %twos : f32[5]
      %b = less %a, %y : bool[5]
      %c = select %b, %a, %y : f32[5]
      return %c)",
                 R"(
      %c = map %x, %y body=graph(%0: f32[], %1: f32[]) {
        %2 = constant value=f32[]{2} : f32[]
        %3 = mul %0, %2 : f32[]
        %4 = less %3, %1 : bool[]
        %5 = select %4, %3, %1 : f32[]
        return %5
      } : f32[5]
      return %c)");
}

TEST(FuseElementwise, LeavesValuesWithOtherReadersAndOtherTypes) {
  expect_unchanged(fuse_elementwise, "%x: f32[5], %wide: f64[5]", R"(
      %returned = neg %x : f32[5]
      %shared = exp %returned : f32[5]
      %a = abs %shared : f32[5]
      %b = tanh %shared : f32[5]
      %c = neg %wide : f64[5]
      %d = exp %c : f64[5]
      return %returned, %a, %b, %d)");
}

TEST(FuseElementwise, DoesNotKeepTwoTensorsAliveAcrossAKernel) {
  expect_unchanged(fuse_elementwise, "%x: f32[5], %y: f32[5]", R"(
      %sum = add %x, %y : f32[5]
      %p = softmax %x axis=0 : f32[5]
      %z = mul %sum, %p : f32[5]
      return %z)");
}

}  // namespace
}  // namespace taut
