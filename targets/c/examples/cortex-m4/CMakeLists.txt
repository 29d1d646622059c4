# An echo and a rank of a group, for a Cortex-M4 with Arm GCC and newlib.
#
#     cmake -B build --toolchain toolchain.cmake -DDATAFLAG_SOURCE=CHECKOUT/targets/c
#     cmake --build build
cmake_minimum_required(VERSION 3.21)
project(firmware LANGUAGES C)

if(DATAFLAG_SOURCE)
  set(DATAFLAG_PROTOCOLS line CACHE STRING "The protocols to build")
  set(DATAFLAG_MEMORY device CACHE STRING "The kinds of memory to build")
  set(DATAFLAG_MAX_RANKS 4 CACHE STRING "The most ranks of a group")
  add_subdirectory("${DATAFLAG_SOURCE}" dataflag)
else()
  find_package(dataflag REQUIRED)
endif()

function(add_image name)
  add_executable(${name} startup.c ${ARGN})
  target_compile_options(${name} PRIVATE -Os -Wall -Wextra)
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_link_options(${name} PRIVATE "-T${PROJECT_SOURCE_DIR}/link.ld")
  target_link_libraries(${name} PRIVATE dataflag::dataflag)
endfunction()

add_image(echo main.c ../echo.c)
add_image(all_reduce all_reduce.c)
