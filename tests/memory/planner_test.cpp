#include "memory/check.hpp"
#include "memory/dead_ops.hpp"
#include "memory/in_place.hpp"
#include "memory/order.hpp"
#include "support/errors.hpp"
#include "support/modules.hpp"

namespace taut::memory {
namespace {

PlannedModule plan_of(const std::string& text, experimental::CompilerOptions options = {}) {
  options.outline = false;
  return plan(parse_module(text), options);
}

TEST(Order, RunsATaskThatFreesMemoryAsSoonAsItCan) {
  const Problem problem = {std::vector<Buffer>(2, {1024}),
                           {{.writes = {0}}, {.writes = {1}}, {.reads = {0}}, {.reads = {1}}}};
  EXPECT_EQ(choose_order(problem), (std::vector{0, 2, 1, 3}));
}

TEST(Order, RefusesTasksThatWaitForEachOther) {
  const Problem problem = {{{64}}, {{.writes = {0}, .after = {1}}, {.reads = {0}}}};
  EXPECT_ERROR(Error, choose_order(problem), "the tasks wait for each other");
}

TEST(InPlace, TakesOnlyWhatIsReadForTheLastTime) {
  const Problem problem = {{{64}, {64}, {64, true}, {64}},
                           {{{0}, {1}, {{1, 0}}}, {{0}, {2}, {{2, 0}}}, {{2}, {3}, {{3, 2}}}}};
  EXPECT_EQ(share_in_place(problem, {0, 1, 2}), (std::vector{0, 1, 0, 3}));
  EXPECT_EQ(share_in_place(problem, {1, 0, 2}), (std::vector{0, 0, 2, 3}));
}

TEST(Planner, AChainNeedsOneBufferInPlaceAndTwoOtherwise) {
  const Layout in_place = plan_of("main(x){a:x=x+x; b:x=x+x; c:x=x+x; ret x}").layout;
  const Layout apart = plan_of("main(x){a=x+x; b=a+a; c=b+b; ret c}").layout;
  EXPECT_EQ(in_place.arena_bytes(), 128);
  EXPECT_EQ(apart.arena_bytes(), 256);
  EXPECT_EQ(apart.lower_bound_bytes, 256);
}

TEST(Planner, JustInTimeCopiesLowerThePeak) {
  const std::string late = "main(x,y){r=f(x,y); ret r} f(x,y){a=x+x; b=a+y; ret b}";
  EXPECT_EQ(plan_of(late).layout.arena_bytes(), 3 * 128);
  EXPECT_EQ(plan_of(late, {.copies = CopyStrategy::on_enter_and_exit}).layout.arena_bytes(),
            4 * 128);
}

TEST(DeadOps, StayIfAnySiteOrTripNeedsThem) {
  Module module = parse_module(
      "main(n,c,x){r,_,_=f(x,x); _,s,_=f(x,x); y,_,_=loop body(n,c,r,s,x); ret y}"
      "f(a,b){p=a+a; q=a*a; dead=b+b; ret p,q,dead}"
      "body(i,c,u,v,w){p=u+v; q=v+v; dead=w+w; ret c,p,q,dead}");
  remove_dead_ops(module);
  verify(module);
  for (const int graph : {1, 2}) {
    ASSERT_EQ(module.graphs[graph].ops.size(), 2);
    EXPECT_EQ(module.graphs[graph].ops[1].name, "q");
  }
  EXPECT_EQ(module.graphs[1].inputs.size(), 1);
  EXPECT_EQ(module.graphs[2].inputs.size(), 4);
}

/// A sound layout in which no two tensors share a byte, for each test to damage.
class Check : public testing::Test {
 protected:
  enum : uint8_t { input, hidden, scratch, early, result };

  void SetUp() override {
    planned.layout.graphs[0].areas[0].bytes = 1280;
    for (int64_t i = input; i <= result; ++i) offset(i) = 256 * i;
    run();
  }
  int64_t& offset(int64_t tensor) { return planned.layout.graphs[0].addresses[tensor].offset; }
  void run() const { check(planned.module, planned.parts, planned.layout); }

  PlannedModule planned = plan_of(
      "main(input){hidden,scratch=input+input; early=input+input; result=hidden+hidden;"
      "ret early,result}");
};

TEST_F(Check, AcceptsSharingWithTheDead) {
  offset(result) = offset(input);
  offset(early) = offset(scratch) + 64;
  EXPECT_NO_THROW(run());
}

TEST_F(Check, CatchesAPartialOverlapWithALiveTensor) {
  for (const int64_t shift : {-64, 0, 64}) {
    offset(early) = offset(hidden) + shift;
    EXPECT_ERROR(Error, run(), "(\"hidden\") is overwritten when it is needed by result");
  }
}

TEST_F(Check, CatchesAnOverwrittenOutput) {
  offset(result) = offset(early);
  EXPECT_ERROR(Error, run(), "(\"early\") is overwritten when it is needed by the end of the run");
}

TEST_F(Check, CatchesScratchOverAResult) {
  offset(scratch) = offset(hidden);
  EXPECT_ERROR(Error, run(), "(\"hidden\") is overwritten when it is needed by hidden");
}

TEST_F(Check, CatchesAResultOverAnOperandThatItDoesNotModify) {
  offset(early) = offset(input);
  EXPECT_ERROR(Error, run(), "(\"input\") is overwritten when it is needed by early");
}

TEST_F(Check, CatchesBadOffsets) {
  for (const int64_t bad : {-128, 1028, 1216}) {
    offset(result) = bad;
    EXPECT_ERROR(Error, run(), "(\"result\") is misaligned or outside");
  }
}

TEST_F(Check, CatchesABadOrder) {
  std::swap(planned.parts[0].items[0], planned.parts[0].items[2]);
  EXPECT_ERROR(Error, run(), "(\"hidden\") is not written");
}

TEST_F(Check, CatchesSharingWithATensorThatTheCalleeChanges) {
  planned = plan_of("main(x){y=f(x); z=x+y; ret z} f(a){t:a=a+a; u=a+a; ret u}");
  GraphLayout& main = planned.layout.graphs[0];
  main.frames[0][0].bindings[0] = main.addresses[0];
  main.frames[0][0].is_shared[0] = true;
  EXPECT_ERROR(Error, run(), "(\"x\") is overwritten when it is needed by z");
}

TEST_F(Check, CatchesALifetimeThatCrossesTrips) {
  planned =
      plan_of("main(n,c,x,w){y=loop b(n,c,x,w); ret y} b(i,c,x,w){t=x+w; u=t+t; v=u+u; ret c,v}");
  const GraphLayout& body = planned.layout.graphs[1];
  GraphLayout& main = planned.layout.graphs[0];
  // u lands on w, which the next trip reads.
  const Address u = body.addresses[5], block = main.frames[0][0].bindings[u.area];
  main.addresses[3].offset = block.offset + u.offset;
  main.frames[0][0].bindings[body.addresses[3].area] = main.addresses[3];
  EXPECT_ERROR(Error, run(), "(\"w\") is overwritten");
}

}  // namespace
}  // namespace taut::memory
