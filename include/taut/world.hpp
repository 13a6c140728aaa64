#pragma once

namespace taut {

/// The processes that mpirun or srun started together.
struct World {
  /// The index of this process, from 0.
  int rank = 0;
  int size = 1;
};

/// Starts MPI if a launcher started this process. Otherwise returns a world of size 1.
World world();

}  // namespace taut
