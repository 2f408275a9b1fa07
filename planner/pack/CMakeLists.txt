# Knows nothing of graphs, so the runtime's adapters can use it too.
memplan_library(pack PUBLIC_HEADERS USES schema LINK Threads::Threads
  SOURCES exact_search.cc first_fit.cc instance.cc pack.cc skyline.cc strategies.cc)
# Fused multiply-adds would round the heuristics differently from one processor to the next.
target_compile_options(memplan_pack PRIVATE -ffp-contract=off)
