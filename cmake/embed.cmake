# Writes `output`, a source file that defines fw::embedded_file for the files that follow `root`.
function(embed_files output root)
  set(cases "")
  foreach(path IN LISTS ARGN)
    file(RELATIVE_PATH name "${root}" "${path}")
    file(READ "${path}" text)
    string(APPEND cases "  if (name == \"${name}\") return R\"embedded(${text})embedded\";\n")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${path}")
  endforeach()
  file(WRITE "${output}.new"
       "#include \"codegen/embedded.h\"\n#include \"support/error.h\"\n"
       "std::string_view fw::embedded_file(std::string_view name) {\n${cases}"
       "  bug(name, \" is not embedded\");\n}\n")
  file(COPY_FILE "${output}.new" "${output}" ONLY_IF_DIFFERENT)
endfunction()
