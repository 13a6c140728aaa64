#pragma once

#include "flags.hpp"
#include "report.hpp"

namespace taut::cli {

void inspect_command(const InspectFlags& flags, const Report& report);
void plan_command(const PlanFlags& flags, const Report& report);
void train_command(const TrainFlags& flags, const Report& report);
void generate_command(const GenerateFlags& flags, bool as_json);
void evaluate_command(const EvaluateFlags& flags, const Report& report);
void export_command(const ExportFlags& flags);
void decode_command(const DecodeFlags& flags, const Report& report);
void run_command(const RunFlags& flags, const Report& report);

}  // namespace taut::cli
