#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "memory/plan.hpp"

namespace taut::memory {

/// Reads graphs such as "main(z){y=f(&z,z); ret y} f(a,b){t=a+b; u:a=a*t; ret t}". The first is the
/// main one, and every tensor has 128 bytes.
///
///   t=a+b                a kernel, named after its result
///   u:a=a*t              a kernel named u, which here modifies a
///   y,_=f(&z,z)          a call; & marks a modified input
///   y=if f g(c,x)        a branch
///   y=loop body(n,c,x)   a loop
Module parse_module(const std::string& text);

experimental::Schedule schedule_of(PlannedModule planned);

/// A run of the parts, with each branch and each loop's body played once: its kernels, and the
/// copies of its calls. The same, read from the global schedule.
std::vector<std::string> flatten_parts(const PlannedModule& planned);
std::vector<std::string> flatten_schedule(const PlannedModule& planned);

/// Nested calls, loops and branches, with modified, repeated and unread inputs and repeated runs of
/// kernels. Sizes are multiples of 8. The first two tensors of the main graph are external.
///
/// A kernel's code is the modulus of the numbers that it must write: conditions and trip counts
/// come from kernels with small ones.
Module random_module(uint32_t seed);

}  // namespace taut::memory
