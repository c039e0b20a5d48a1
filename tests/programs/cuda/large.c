/* Two ranks swap one message of 1 MiB. */
#include "twins.h"

enum { COUNT = 1 << 18 };

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int peer = 1 - rank_in(MPI_COMM_WORLD);
    int *out = new_twin(COUNT * sizeof *out), *in = new_twin(COUNT * sizeof *in);
    for (int at = 0; at < COUNT; at++) out[at] = at + peer;
    MPI_Sendrecv(to_mpi(out), COUNT, MPI_INT, peer, 0, to_mpi(in), COUNT, MPI_INT, peer, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    from_mpi(in);
    for (int at = 0; at < COUNT; at++) CHECK_EQ(in[at], at + 1 - peer);
    return MPI_Finalize();
}
