#include <gtest/gtest.h>

#include "compile/training_job.hpp"
#include "session/twins.hpp"

namespace taut {
namespace {

Job job_for(const Session& session, const TrainerOptions& options) {
  const Job base = session.make_job(options.precision, options.max_trips, options.experimental);
  const UpdatePlan update = {.weights = {{"out", {}}}, .cohorts = {Settings(options.optimizer)}};
  const PreparedModel& source = session.source();
  return training_job(evaluation_job(base, source, options, update, {}), source, options);
}

TEST(Job, IsEqualOnlyForEqualOptions) {
  const Session session(classifier(), {}, {.threads = 1, .memory = 1 << 30}, {});
  const TrainerOptions usual = options_with(SGD());
  EXPECT_TRUE(job_for(session, usual) == job_for(session, usual));
  for (const char* change : {R"({"optimizer": {"momentum": 0.9}})", R"({"mode": "eval"})",
                             R"({"loss": {"label_smoothing": 0.1}})", R"({"fetch": ["logits"]})",
                             R"({"experimental": {"outline": false}})"}) {
    TrainerOptions other = usual;
    read_options(change, other);
    EXPECT_FALSE(job_for(session, usual) == job_for(session, other)) << change;
  }
}

TEST(Settings, AMisspeltNameIsAnErrorButAnotherOptimizersIsZero) {
  const Settings sgd(SGD{.momentum = 0.5});
  EXPECT_EQ(sgd["momentum"], 0.5);
  EXPECT_EQ(sgd["rho"], 0);
  EXPECT_THROW(sgd["momentom"], std::exception);
}

}  // namespace
}  // namespace taut
