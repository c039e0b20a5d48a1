/* Each rank spawns a worker on its own node, which squares a number for it. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv) {
    char host[MPI_MAX_PROCESSOR_NAME];
    int length, number;
    MPI_Comm other;
    MPI_Init(&argc, &argv);
    MPI_Get_processor_name(host, &length);
    MPI_Comm_get_parent(&other);

    if (other == MPI_COMM_NULL) {
        MPI_Info info;
        MPI_Info_create(&info);
        MPI_Info_set(info, "host", host);
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 1, info, 0, MPI_COMM_SELF, &other, MPI_ERRCODES_IGNORE);
        MPI_Info_free(&info);
        MPI_Comm_rank(MPI_COMM_WORLD, &number);
        number += 2;
        MPI_Sendrecv_replace(&number, 1, MPI_INT, 0, 0, 0, 0, other, MPI_STATUS_IGNORE);
        printf("a worker on %s answers %d\n", host, number);
    } else {
        MPI_Recv(&number, 1, MPI_INT, 0, 0, other, MPI_STATUS_IGNORE);
        number *= number;
        MPI_Send(&number, 1, MPI_INT, 0, 0, other);
    }

    MPI_Comm_disconnect(&other);
    return MPI_Finalize();
}
