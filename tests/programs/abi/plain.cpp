// A C++ program that calls only the C interface.
#include <mpi.h>

#include <iostream>

int main() {
    MPI_Init(nullptr, nullptr);
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(version, &length);
    std::cout << version << std::endl;
    MPI_Finalize();
}
