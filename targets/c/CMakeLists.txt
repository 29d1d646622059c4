# The C library. Use it with add_subdirectory(), or install it and use find_package(dataflag).
# Either way, link dataflag::dataflag, or dataflag::shared on a host. It needs cargo.
cmake_minimum_required(VERSION 3.21)

file(STRINGS include/dataflag.h version REGEX "^#define DATAFLAG_VERSION_")
string(REGEX MATCHALL "[0-9]+" version "${version}")
list(JOIN version . version)
project(dataflag VERSION ${version} LANGUAGES C)

set(protocols auto ll line ll128 tff flagged checksum checksum-markers sentinel signal)
set(memories device cached coherent callbacks)
# A plain variable of the project that adds this one takes the place of each of these.
set(DATAFLAG_PROTOCOLS "${protocols}" CACHE STRING "The protocols to build")
set(DATAFLAG_MEMORY "${memories}" CACHE STRING "The kinds of memory to build")
option(DATAFLAG_GROUPS "Build groups and their collectives" ON)
option(DATAFLAG_HALF "Build collectives on 16-bit floats" OFF)
set(DATAFLAG_MAX_RANKS "" CACHE STRING "The most ranks of a group: by default 8, or 32 on a host")
set(DATAFLAG_RUST_TARGET "" CACHE STRING "The Rust target, if not the one that suits the C compiler")
set(DATAFLAG_CARGO_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where cargo builds; builds can share it")
option(DATAFLAG_SHARED "On a host, build a shared library too" ON)

# Fails unless the option `name` lists some of `known`, and one besides `not_alone`.
function(dataflag_check_list name known not_alone)
  list(JOIN known ", " choices)
  foreach(item IN LISTS ${name})
    if(NOT item IN_LIST known)
      message(FATAL_ERROR "${name} has '${item}': choose from ${choices}, separated by semicolons")
    endif()
  endforeach()
  list(REMOVE_ITEM ${name} ${not_alone})
  if(NOT ${name})
    message(FATAL_ERROR "${name} needs one besides ${not_alone}: choose from ${choices}")
  endif()
endfunction()

dataflag_check_list(DATAFLAG_PROTOCOLS "${protocols}" flagged)
dataflag_check_list(DATAFLAG_MEMORY "${memories}" callbacks)
set(features ${DATAFLAG_PROTOCOLS} ${DATAFLAG_MEMORY})
if(DATAFLAG_GROUPS)
  list(APPEND features groups)
endif()
if(DATAFLAG_HALF)
  list(APPEND features half)
endif()
list(JOIN features , features)

include(cmake/RustTarget.cmake)
find_program(DATAFLAG_CARGO cargo PATHS "$ENV{HOME}/.cargo/bin" NO_CMAKE_FIND_ROOT_PATH REQUIRED)
set(target "${DATAFLAG_RUST_TARGET}")
if(NOT target)
  dataflag_rust_target(target)
endif()
dataflag_require_rust_target(${target})

if(target MATCHES "-none")
  set(is_host FALSE)
  set(profile small)
  set(max_ranks 8)
else()
  set(is_host TRUE)
  set(profile release)
  set(max_ranks 32)
endif()
if(NOT DATAFLAG_MAX_RANKS STREQUAL "")
  set(max_ranks "${DATAFLAG_MAX_RANKS}")
endif()
if(NOT max_ranks MATCHES "^[0-9]+$" OR max_ranks LESS 2 OR max_ranks GREATER 256)
  message(FATAL_ERROR "DATAFLAG_MAX_RANKS must be from 2 to 256, not ${max_ranks}")
endif()
message(STATUS "dataflag: ${target}, with ${features}")

# Rust's own archive brings a C runtime along. The one object that link-time optimisation makes has
# none, and exports only the API. Cargo knows when it is out of date, so it always runs.
set(cargo_dir "${DATAFLAG_CARGO_DIR}")
string(MD5 variant "${target} ${features} ${max_ranks}")
set(emitted "${cargo_dir}/${variant}.o")
set(object "${PROJECT_BINARY_DIR}/dataflag${CMAKE_C_OUTPUT_EXTENSION}")
set(finished "${emitted}")
set(finish "")
if(NOT is_host AND CMAKE_OBJCOPY)
  # GNU ld warns if only some objects have this note, and newlib's have none.
  set(finished "${PROJECT_BINARY_DIR}/finished.o")
  set(finish COMMAND "${CMAKE_OBJCOPY}" --remove-section=.note.GNU-stack "${emitted}" "${finished}")
endif()
add_custom_target(dataflag_cargo
  COMMAND "${CMAKE_COMMAND}" -E env "DATAFLAG_MAX_RANKS=${max_ranks}"
          "${DATAFLAG_CARGO}" rustc --quiet --locked --profile ${profile} --target ${target}
          --target-dir "${cargo_dir}" --no-default-features --features ${features}
          -- "--emit=obj=${emitted}"
  ${finish}
  COMMAND "${CMAKE_COMMAND}" -E copy_if_different "${finished}" "${object}"
  BYPRODUCTS "${object}"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  VERBATIM)

include(GNUInstallDirs)

# Adds the library `name` of `kind`, which others know as dataflag::`alias`.
function(dataflag_add_library name kind alias)
  add_library(${name} ${kind} "${object}")
  add_library(dataflag::${alias} ALIAS ${name})
  add_dependencies(${name} dataflag_cargo)
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE C OUTPUT_NAME dataflag EXPORT_NAME ${alias})
  target_include_directories(${name} INTERFACE
    "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>" "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
  target_compile_definitions(${name} INTERFACE DATAFLAG_MAX_RANKS=${max_ranks})
  install(TARGETS ${name} EXPORT dataflag)
endfunction()

dataflag_add_library(dataflag STATIC dataflag)
if(is_host AND DATAFLAG_SHARED AND UNIX)
  dataflag_add_library(dataflag_shared SHARED shared)
  set_target_properties(dataflag_shared PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
endif()

include(CMakePackageConfigHelpers)
set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/dataflag")
write_basic_package_version_file(dataflagConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES include/dataflag.h TYPE INCLUDE)
install(EXPORT dataflag NAMESPACE dataflag:: FILE dataflagConfig.cmake DESTINATION "${package_dir}")
install(FILES "${PROJECT_BINARY_DIR}/dataflagConfigVersion.cmake" DESTINATION "${package_dir}")

if(is_host)
  # Relative to the file itself, so that `cmake --install --prefix` and moving the result both work.
  file(RELATIVE_PATH includedir "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
  configure_file(cmake/dataflag.pc.in dataflag.pc @ONLY)
  install(FILES "${PROJECT_BINARY_DIR}/dataflag.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
endif()
