# Writes to OUTPUT a function that gives a digest of the contents of SOURCES.
foreach(source IN LISTS SOURCES)
  file(SHA256 ${source} own)
  string(APPEND all ${own})
endforeach()
string(SHA256 digest ${all})
file(WRITE ${OUTPUT}
  "namespace memplan::serving {\nconst char* source_digest() { return \"${digest}\"; }\n}\n")
