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
