// Throws an exception that nothing catches.
#include <mpi.h>

#include <vector>

struct Grid {
    std::vector<int> cells;
    __attribute__((noinline)) int update(int index) { return cells.at(index); }
};

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    return Grid().update(argc);
}
