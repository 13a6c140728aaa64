#pragma once

// What a kernel that is compiled for the host sees of the simulated GPU. Kernels include this file,
// so it includes nothing itself.

struct SimulatedMachine {
  struct Coordinate {
    unsigned x;
  };

  Coordinate thread, block, block_size;
  float* shared_memory;
  /// Waits for the block, and returns whether any of its threads gave true.
  bool (*sync_block)(bool);
  /// These two wait for the warp.
  unsigned (*shuffle_xor)(unsigned, int);
  void (*multiply_tf32)(float*, const unsigned*, const unsigned*);
};
