/* A profiler sees each of the program's calls once, and none of the library's own. The job's ranks
 * may be built for different ABIs. */
#include "check.h"

static int sends, receives, barriers, reductions;

int MPI_Send(const void *buf, int count, MPI_Datatype type, int dest, int tag, MPI_Comm comm) {
    sends++;
    return PMPI_Send(buf, count, type, dest, tag, comm);
}

int MPI_Recv(void *buf, int count, MPI_Datatype type, int source, int tag, MPI_Comm comm,
             MPI_Status *status) {
    receives++;
    return PMPI_Recv(buf, count, type, source, tag, comm, status);
}

int MPI_Barrier(MPI_Comm comm) {
    barriers++;
    return PMPI_Barrier(comm);
}

int MPI_Allreduce(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
    reductions++;
    return PMPI_Allreduce(in, out, count, type, op, comm);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    int rank = rank_in(comm), size = size_of(comm), next = (rank + 1) % size, got;
    MPI_Status status;
    MPI_Pcontrol(1, "any", "arguments");
    MPI_Sendrecv(&rank, 1, MPI_INT, next, 1, &got, 1, MPI_INT, MPI_ANY_SOURCE, 1, comm, &status);
    CHECK(got == status.MPI_SOURCE && (got + 1) % size == rank);
    MPI_Send(&rank, 1, MPI_INT, MPI_PROC_NULL, 0, comm);
    CHECK_EQ(sum_over(comm, 1), size);
    MPI_Comm_free(&comm);
    MPI_Finalize();
    CHECK(sends == 1 && receives == 0 && barriers == 0 && reductions == 1);
    puts("ok");
}
