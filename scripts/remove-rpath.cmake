# cmake -DFILE=BINARY -P scripts/remove-rpath.cmake
# An install() rule would do this too. But it ends the search path of the built addon with an empty entry, and so has
# that load libraries from the current folder.
file(RPATH_REMOVE FILE "${FILE}")
