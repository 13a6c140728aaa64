#include "memory/outline.hpp"

#include <gtest/gtest.h>

#include "support/modules.hpp"

namespace taut::memory {
namespace {

/// Ops whose names start with the same letter are interchangeable.
Module outlined(const std::string& text, double threshold = 1) {
  Module module = parse_module(text);
  for (Operation& op : module.graphs[0].ops) {
    op.code = static_cast<unsigned char>(op.name[0]);
    op.value = 1;
  }
  outline(module, threshold);
  verify(module);
  return module;
}

constexpr const char* layers =
    "main(x,w,v){a1=x*w; b1=a1+a1; u1:w=w+b1; a2=b1*v; b2=a2+a2; u2:v=v+b2; z=b2+b2; ret z}";

TEST(Outline, LayersBecomeCallsThatModifyTheirWeights) {
  const Module module = outlined(layers);
  ASSERT_EQ(module.graphs.size(), 2);
  EXPECT_EQ(module.graphs[1].ops.size(), 3);
  const std::vector<Operation>& ops = module.graphs[0].ops;
  ASSERT_EQ(ops.size(), 3);
  for (const int site : {0, 1}) {
    EXPECT_EQ(ops[site].callees, std::vector{1});
    EXPECT_EQ(ops[site].modified, std::vector{1});
    EXPECT_EQ(ops[site].results.size(), 1);
  }
}

TEST(Outline, TheGainMustReachTheThreshold) {
  EXPECT_EQ(outlined(layers, 3).graphs.size(), 2);
  EXPECT_EQ(outlined(layers, 3.5).graphs.size(), 1);
}

TEST(Outline, OtherWiringIsNoRepeat) {
  const std::string text = "main(x,w){a1=x*w; b1=a1+x; a2=b1*w; b2=a2+a2; ret b2}";
  EXPECT_EQ(outlined(text).graphs.size(), 1);
  EXPECT_GT(outlined(text, -1).graphs.size(), 1);
}

}  // namespace
}  // namespace taut::memory
