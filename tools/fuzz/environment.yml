# The compiler for ./dev fuzz.
name: memplan-fuzz
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clangxx=22
  - compiler-rt=22
  - libstdcxx-devel_linux-64=15
