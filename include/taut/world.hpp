#pragma once

namespace taut {

/// The processes that mpirun or srun started together.
struct World {
  /// This one's number, from 0.
  int rank = 0;
  int size = 1;
};

/// Starts MPI if a launcher started this process. Otherwise the process is a world of its own.
World world();

}  // namespace taut
