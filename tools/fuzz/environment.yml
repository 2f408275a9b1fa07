# The compiler for ./dev fuzz.
name: memplan-fuzz
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clangxx=22
  - compiler-rt=22
  - gxx=15 # For libstdc++ and the C runtime.
