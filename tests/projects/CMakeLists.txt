cmake_minimum_required(VERSION 3.18)
project(hello C CXX)

find_package(MPI 5.0 REQUIRED)
add_executable(hello ../scenarios/hello.c)
target_link_libraries(hello MPI::MPI_C)
