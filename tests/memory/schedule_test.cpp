#include <fmt/core.h>

#include "support/errors.hpp"
#include "support/modules.hpp"

namespace taut::memory {
namespace {

using namespace experimental;
using Positions = std::vector<int>;
using Intervals = std::vector<std::pair<int, int>>;

constexpr CopyStrategy jit = CopyStrategy::just_in_time, eager = CopyStrategy::on_enter_and_exit;

/// A module's schedule and parts in short words: E and X for enter and exit, I, O, M and L with an
/// index for the copies, P for a call of a part, and | between parts. ' marks a nested call's
/// nodes.
struct Spelled {
  Spelled(Module module, CopyStrategy copies)
      : planned(plan(std::move(module), {.outline = false, .copies = copies})),
        schedule(schedule_of(planned)) {
    EXPECT_EQ(flatten_parts(planned), flatten_schedule(planned));
  }
  Spelled(const std::string& text, CopyStrategy copies) : Spelled(parse_module(text), copies) {}

  std::string nodes() const {
    std::string text;
    for (const ScheduleNode& node : schedule.nodes()) {
      const char letter = "?EXIOML"[static_cast<int>(node.kind)];
      std::string word = node.kind > NodeKind::exit ? fmt::format("{}{}", letter, node.index)
                                                    : std::string(1, letter);
      if (node.op.graph != 0) word += '\'';
      text += ' ' + (node.kind == NodeKind::normal ? op_name(node.op) : word);
    }
    return text.erase(0, 1);
  }

  std::string spell(int graph, const std::vector<PartItem>& items) const {
    std::string text;
    for (size_t i = 0; i < items.size(); ++i) {
      const PartItem& item = items[i];
      if (i > 0) text += item.part == items[i - 1].part ? " " : " | ";
      text += item.kind == PartItem::Kind::op
                  ? op_name({graph, item.op})
                  : fmt::format("{}{}", "?IOMP"[static_cast<int>(item.kind)], item.index);
    }
    return text;
  }
  std::string parts(int graph) const { return spell(graph, schedule.items(graph)); }
  std::string site(int op) const { return spell(0, schedule.items(OpId{0, op})); }

  std::string op_name(OpId id) const { return planned.module.graphs[id.graph].ops[id.op].name; }
  TensorId tensor(const std::string& name) const { return schedule.tensors(name).at(0); }

  PlannedModule planned;
  Schedule schedule;
};

constexpr const char* late_input = "main(p,q,r){s=f(p,q,r); ret s} f(a,x,y){t=a+x; u=t+y; ret u}";
constexpr const char* nested =
    "main(z){m,n=f(z,z,z); ret m,n}"
    "f(a,b,c){t=a+a; r,s=g(t,b,b); _,v=g(a,s,c); ret r,v}"
    "g(a,b,c){p=a+b; q=p+c; ret p,q}";
constexpr const char* loop =
    "main(n,c0,a){r,s=loop body(n,c0,a,a); ret r,s} body(i,c,x,y){p=x+x; q=p+x; ret c,p,q}";

TEST(Example, AInputsArriveLate) {
  const Spelled early(late_input, eager), late(late_input, jit);
  EXPECT_EQ(early.nodes(), "E I0 I1 I2 t u O0 X");
  EXPECT_EQ(early.parts(0), "I0 I1 I2 P0 O0");
  EXPECT_EQ(early.parts(1), "t u");
  EXPECT_EQ(late.nodes(), "E I0 I1 t I2 u O0 X");
  EXPECT_EQ(late.parts(0), "I0 I1 P0 I2 P1 O0");
  EXPECT_EQ(late.parts(1), "t | u");
}

TEST(Example, BAModifiedInputLeavesEarly) {
  const std::string text = "main(p,q,r){s=f(&p,q,r); ret s} f(a,x,y){t:a=a+x; u=a+y; ret u}";
  EXPECT_EQ(Spelled(text, eager).nodes(), "E I0 I1 I2 t u O0 M0 X");
  const Spelled late(text, jit);
  EXPECT_EQ(late.nodes(), "E I0 I1 t M0 I2 u O0 X");
  EXPECT_EQ(late.parts(0), "I0 I1 P0 M0 I2 P1 O0");
  EXPECT_EQ(late.parts(1), "t | u");
}

TEST(Example, COutputsLeaveEarly) {
  const Spelled two("main(z){r,s=f(z); ret r,s} f(a){t=a+a; u=t+a; ret t,u}", jit);
  EXPECT_EQ(two.nodes(), "E I0 t O0 u O1 X");
  EXPECT_EQ(two.parts(0), "I0 P0 O0 P1 O1");
  EXPECT_EQ(two.parts(1), "t | u");

  const Spelled none("main(z){r=f(z); ret r} f(a){ret a}", jit);
  EXPECT_EQ(none.nodes(), "E I0 O0 X");
  EXPECT_EQ(none.parts(0), "I0 O0");
  EXPECT_EQ(none.schedule.part_count(1), 0);
}

TEST(Example, DCopiesMoveThroughNestedCalls) {
  const Spelled early(nested, eager), late(nested, jit);
  const std::string inner = "E' I0' I1' I2' p q O0' O1' X' ";
  EXPECT_EQ(early.nodes(), "E I0 I1 I2 t " + inner + inner + "O0 O1 X");
  for (const int graph : {0, 1, 2}) EXPECT_EQ(early.schedule.part_count(graph), 1);

  EXPECT_EQ(late.nodes(),
            "E I0 t E' I1 I0' I1' p O0' O0 I2' q O1' X' E' I0' I1' p O0' I2 I2' q O1' O1 X' X");
  EXPECT_EQ(late.parts(2), "p | q");
  EXPECT_EQ(late.parts(1), "t | I0 I1 P0 O0 | I2 P1 O1 I0 I1 P0 O0 | I2 P1 O1");
  EXPECT_EQ(late.parts(0), "I0 P0 I1 P1 O0 P2 I2 P3 O1");
}

TEST(Example, EALoopsBodyIsSeenTwice) {
  for (const CopyStrategy copies : {eager, jit}) {
    const Spelled spelled(loop, copies);
    const Schedule& schedule = spelled.schedule;
    EXPECT_EQ(spelled.nodes(), "E I1 I2 I3 L0 L1 L2 p q L0 L1 L2 p q O0 O1 X");
    EXPECT_EQ(schedule.part_count(0), 1);
    EXPECT_EQ(schedule.part_count(1), 1);
    EXPECT_EQ(schedule.nodes()[2].produces, std::vector{spelled.tensor("body/p")});
    EXPECT_EQ(schedule.nodes()[3].produces, std::vector{spelled.tensor("body/q")});
    for (int i = 0; i < 17; ++i) EXPECT_EQ(schedule.nodes()[i].is_duplicate, 9 <= i && i <= 13);
    EXPECT_EQ(schedule.uses(spelled.tensor("body/x")), (Positions{5, 7, 8, 10, 12, 13}));
  }
}

TEST(Example, FTheBoundariesOfAllSitesMerge) {
  const Spelled late("main(x,y){r=f(x,y); s=f(&x,y); ret r,s} f(a,b){t=a+a; u=t*t; v=u+b; ret v}",
                     jit);
  EXPECT_EQ(late.nodes(), "E I0 t u I1 v O0 X E I0 t M0 u I1 v O0 X");
  EXPECT_EQ(late.parts(1), "t | u | v");
  EXPECT_EQ(late.site(0), "I0 P0 P1 I1 P2 O0");
  EXPECT_EQ(late.site(1), "I0 P0 M0 P1 I1 P2 O0");
}

TEST(Schedule, AnswersForStacksSitesAndPartners) {
  const Schedule schedule = Spelled(nested, jit).schedule;
  const std::vector<OpId> second_q = {{0, 0}, {1, 2}, {2, 1}};
  EXPECT_EQ(schedule.position_of(second_q), 21);
  EXPECT_EQ(schedule.call_stack(21), second_q);
  EXPECT_EQ(schedule.position_of({{2, 1}, {0, 0}}), -1);
  EXPECT_EQ(schedule.call_sites(2), (std::vector<OpId>{{1, 1}, {1, 2}}));
  EXPECT_EQ(schedule.partner(3), 13);
  EXPECT_EQ(schedule.partner(25), 0);
  EXPECT_EQ(schedule.parts_of({1, 1}), std::pair(1, 3));
  EXPECT_ERROR(InputError, schedule.partner(2), "only enter and exit nodes have a partner");
  EXPECT_ERROR(InputError, schedule.parts_of({1, 3}), "there is no op 3");
}

TEST(Schedule, ACopysSourceDiesWhereItsTargetIsBorn) {
  const Spelled late(late_input, jit);
  EXPECT_EQ(late.schedule.liveness(late.tensor("r")), (Intervals{{0, 4}}));
  EXPECT_EQ(late.schedule.liveness(late.tensor("f/y")), (Intervals{{4, 5}}));
  EXPECT_EQ(late.schedule.liveness(late.tensor("s")), (Intervals{{6, 8}}));

  const Spelled trips(loop, jit);
  EXPECT_EQ(trips.schedule.liveness(trips.tensor("body/p")),
            (Intervals{{2, 5}, {7, 10}, {12, 14}}));
}

TEST(Schedule, LeavesOutAGraphThatNothingCalls) {
  const Spelled spelled("main(x){y=x+x; ret y} unused(a){b=a+a; ret b}", jit);
  EXPECT_EQ(spelled.nodes(), "y");
  EXPECT_EQ(spelled.schedule.part_count(1), 0);
}

// Each of these is a mistake that PopART's analysis makes.

TEST(Pitfall, EnterAndExitClaimOnlyWhatNoCopyMoves) {
  const Spelled call(late_input, eager), trips(loop, eager);
  EXPECT_TRUE(call.schedule.nodes()[0].consumes.empty());
  EXPECT_EQ(call.schedule.uses(call.tensor("p")), Positions{1});
  EXPECT_EQ(trips.schedule.nodes()[0].consumes, std::vector{trips.tensor("n")});
  EXPECT_EQ(trips.schedule.nodes()[16].consumes, std::vector{trips.tensor("body/c")});
  for (int position = 0; position < 17; ++position) {
    for (const TensorId tensor : trips.schedule.nodes()[position].produces) {
      EXPECT_TRUE(trips.schedule.modifies(position, tensor));
    }
  }
  EXPECT_TRUE(trips.schedule.overwrites(0, trips.tensor("body/i")));
  EXPECT_FALSE(trips.schedule.modifies(16, trips.tensor("body/c")));
}

TEST(Pitfall, ABranchMayLieInACalledGraph) {
  const Spelled late(
      "main(k,x,y){r=f(k,x,y); ret r} f(c,a,b){t=a+a; s=if g h(c,t); u=s+b; ret u}"
      "g(a){p=a+a; ret p} h(a){q=a*a; ret q}",
      jit);
  EXPECT_EQ(late.nodes(), "E I1 t I0 I2 E' I1' p O0' X' E' I1' q O0' X' u O0 X");
  EXPECT_EQ(late.schedule.nodes()[10].branch, 1);
  EXPECT_EQ(late.schedule.partner(10), 14);
}

TEST(Pitfall, AnAncestorsCopyNeverSplitsALoop) {
  const Spelled late(
      "main(n,c,x,y){r,s=f(n,c,x,y); ret r,s} f(n,c,a,b){t=loop body(n,c,a,b); u=t+b; ret t,u}"
      "body(i,c,x,w){p=x+x; q=p+w; ret c,q}",
      jit);
  EXPECT_EQ(late.nodes(), "E I0 I1 I2 I3 E' I1' I2' I3' L0' L1' p q L0' L1' p q O0' X' O0 u O1 X");
  EXPECT_EQ(late.parts(2), "p q");
  EXPECT_EQ(late.parts(1), "t | u");
}

TEST(Pitfall, AModifiedInputWaitsForOtherReadersOfItsTarget) {
  const Spelled late("main(z){r=f(&z,z); ret r,z} f(a,b){t:a=a+a; u=a+b; ret u}", jit);
  EXPECT_EQ(late.nodes(), "E I0 t I1 M0 u O0 X");
}

TEST(Pitfall, AnInputThatNothingReadsIsNotCopied) {
  EXPECT_EQ(Spelled("main(x,y){r=f(x,y); ret r} f(a,b){t=b+b; ret t}", jit).nodes(), "E I1 t O0 X");
}

TEST(Pitfall, ABoundaryFollowsThePartCallsBeforeIt) {
  const Spelled late(
      "main(x,y){r=f(x,y); ret r} f(a,b){s=g(a,b); ret s} g(a,b){p=a+a; q=p+b; ret q}", jit);
  EXPECT_EQ(late.nodes(), "E E' I0 I0' p I1 I1' q O0' O0 X' X");
  EXPECT_EQ(late.parts(1), "I0 P0 | I1 P1 O0");
}

TEST(Pitfall, TheMainGraphMayBeEmpty) {
  const Spelled empty("main(x){ret x}", jit);
  EXPECT_TRUE(empty.schedule.nodes().empty());
  EXPECT_EQ(empty.schedule.span_of(Context::normal), std::pair(-1, -1));
  EXPECT_EQ(empty.schedule.part_count(0), 0);
}

TEST(Pitfall, AContextThatRecursSpansAllItsRuns) {
  Module module = parse_module("main(x){a=x+x; b=f(a); c=b+b; d=f(c); ret d} f(a){t=a+a; ret t}");
  for (const int op : {1, 3}) module.graphs[0].ops[op].context = Context::accumulate_outer;
  const Schedule schedule = Spelled(module, jit).schedule;
  EXPECT_EQ(schedule.span_of(Context::normal), std::pair(0, 6));
  EXPECT_EQ(schedule.span_of(Context::accumulate_outer), std::pair(1, 11));
  EXPECT_EQ(schedule.span_of(Context::weights_to_host), std::pair(-1, -1));
}

TEST(Pitfall, AnOpsPositionIsNotThatOfTheCopiesBeforeIt) {
  const Schedule schedule = Spelled(late_input, jit).schedule;
  EXPECT_EQ(schedule.position_of({{0, 0}, {1, 0}}), 3);
  EXPECT_EQ(schedule.position_of({{0, 0}, {1, 1}}), 5);
}

TEST(Pitfall, ACallIsCheckedBeforeItsCalleeIsIndexed) {
  EXPECT_ERROR(Error, plan(parse_module("main(x){r=f(x,x); ret r} f(a){ret a}"), {}),
               "\"r\" does not fit the graph \"f\"");
  EXPECT_ERROR(Error, plan(parse_module("main(x){r=f(x); ret r} f(a){b=f(a); ret b}"), {}),
               "the graph \"f\" calls itself");
  EXPECT_ERROR(InputError, experimental::schedule(Plan()), "this plan has no schedule");
}

TEST(Pitfall, AGraphIsAnalysedOnceHoweverOftenItIsCalled) {
  // Spelled out, this has 2^40 kernels.
  std::string text = "main(x){r=f40(x); ret r} f0(a){t=a+a; ret t}";
  for (int i = 1; i <= 40; ++i) {
    text += fmt::format("f{0}(a){{b=f{1}(a); c=f{1}(b); ret c}}", i, i - 1);
  }
  const Module module = parse_module(text);
  const std::vector<Parts> parts = partition(module, place_copies(module, jit));
  for (const Parts& graph : parts) EXPECT_LE(graph.items.size(), 6);
  EXPECT_LE(plan_memory(module, parts, true).arena_bytes(), 128 * 43);
}

TEST(Pitfall, NestedLoopsDoNotDoubleTheWork) {
  std::string text = "main(n,c,x){r=loop b40(n,c,x,n); ret r} b0(i,c,x,n){t=x+x; ret c,t}";
  for (int i = 1; i <= 40; ++i) {
    text += fmt::format("b{}(i,c,x,n){{t=loop b{}(n,c,x,n); ret c,t}}", i, i - 1);
  }
  const PlannedModule planned = plan(parse_module(text), {});
  EXPECT_EQ(flatten_parts(planned).size(), 1);
  EXPECT_ERROR(UnsupportedError, schedule_of(planned), "too many to spell out");
}

}  // namespace
}  // namespace taut::memory
