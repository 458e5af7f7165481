# Builds these plugins against an installed trainhost, and installs them where it looks.
#
#     cmake -B build -DCMAKE_PREFIX_PATH=PREFIX_OF_THE_INSTALL
#     cmake --build build
#     cmake --install build    # or leave them there, and set TRAINHOST_PLUGIN_PATH=build
cmake_minimum_required(VERSION 3.16)
project(example_plugins C)

find_package(trainhost 0.1 REQUIRED)

# A plugin's file is named KIND-NAME.so, with no "lib" before it.
set(CMAKE_SHARED_MODULE_PREFIX "")
link_libraries(trainhost::trainhost m)

add_library(model-ngram MODULE ngram.c)
add_library(model-parallel_llama MODULE parallel_llama.c)
add_library(objective-soft_targets MODULE soft_targets.c)
add_library(data-sums MODULE sums.c)
add_library(reporter-backup MODULE backup.c)

install(TARGETS model-ngram model-parallel_llama objective-soft_targets data-sums reporter-backup
        DESTINATION "${trainhost_PLUGIN_DIR}")
