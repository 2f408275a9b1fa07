// The order of locks. A thread that holds one may take only those of a later group, and a fork
// takes them in this order too.
//
// 1. An engine's: the lock for loading ONNX Runtime, the queue under a budget, a CUDA session's
//    stream, a WeightSet's and then its blocks', the holds on weight files, what a served model has
//    learnt, and an OrtArena's table of allocations.
// 2. A State's, and the tables of the named pool and of the optimizer.
// 3. A cache's: one CachingAllocator, or one LeaseQueue. No thread holds two of these.
// 4. The device's: a budget's list of caches, the list of caches with idle memory, the CUDA
//    backend's events, and memory that waits to be freed.
//
// A budget that runs short asks every cache to release its idle memory, which takes that cache's
// lock. So a cache allocates from the device only after it has dropped its own lock, and it frees
// what it has released after that too. A budget only tries the lock of a block that it would evict.
// Looking up a tensor takes no lock.

#pragma once

namespace memplan {

// The priorities of the constructors that call pthread_atfork(). Before a fork, the handlers of a
// higher one take their locks first, since a holder of those may need the lower ones'.
//
// All are added when the code is loaded. One that was added on first use would come before them
// all, and an older glibc would make its thread wait for a fork that waits for that thread.
inline constexpr int kForkOrderOfHandles = 101;
inline constexpr int kForkOrderOfCaches = 102;
inline constexpr int kForkOrderOfSweeper = 103;
inline constexpr int kForkOrderOfSessions = 104;
inline constexpr int kForkOrderOfWeights = 105;

}  // namespace memplan
