# Knows nothing of graphs, so the runtime's adapters can use it too.
memplan_library(pack exact_search.cc first_fit.cc instance.cc pack.cc skyline.cc strategies.cc)
target_link_libraries(memplan_pack PUBLIC memplan::schema Threads::Threads)
