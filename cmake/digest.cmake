# A script. Writes OUTPUT, a source file that defines fw::source_digest for the product under ROOT.
file(GLOB_RECURSE files RELATIVE "${ROOT}" "${ROOT}/src/*.cpp" "${ROOT}/src/*.h"
     "${ROOT}/bindings/*.cpp" "${ROOT}/bindings/*.h" "${ROOT}/python/*.py")
set(listing "")
foreach(name IN LISTS files)
  file(SHA256 "${ROOT}/${name}" digest)
  string(APPEND listing "${name} ${digest}\n")
endforeach()
string(SHA256 digest "${listing}")
file(WRITE "${OUTPUT}" "#include \"support/version.h\"\n"
     "std::string_view fw::source_digest() { return \"${digest}\"; }\n")
