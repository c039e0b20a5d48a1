/* Three ranks, of which the last is wrong. Rank 0 prints what FERRULE_CHECK says. */
#include "check.h"

static void report(int code) {
    char text[MPI_MAX_ERROR_STRING];
    int len;
    CHECK_CLASS(code, MPI_ERR_NOT_SAME);
    MPI_Error_string(code, text, &len);
    if (rank_in(MPI_COMM_WORLD) == 0) puts(text);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm world = MPI_COMM_WORLD, side, inter;
    MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
    int in[8] = {0}, out[8], me = rank_in(world), wrong = me == 2;
    MPI_Request request;

    report(wrong ? MPI_Barrier(world) : MPI_Bcast(in, 1, MPI_INT, 0, world));
    report(MPI_Bcast(in, 1, MPI_INT, wrong, world));
    report(MPI_Allreduce(in, out, 1, MPI_INT, wrong ? MPI_MAX : MPI_SUM, world));
    report(MPI_Allgather(in, 1 + wrong, MPI_INT, out, 1, MPI_INT, world));
    MPI_Iallreduce(in, out, 1 + wrong, MPI_INT, MPI_SUM, world, &request);
    report(MPI_Wait(&request, MPI_STATUS_IGNORE));

    MPI_Comm_split(world, wrong, 0, &side);
    MPI_Intercomm_create(side, 0, world, wrong ? 0 : 2, 0, &inter);
    MPI_Comm_set_errhandler(inter, MPI_ERRORS_RETURN);
    int root = wrong ? 1 : me == 1 ? MPI_ROOT : MPI_PROC_NULL;
    CHECK_CLASS(MPI_Gather(in, 1, MPI_INT, out, 1, MPI_INT, root, inter), MPI_SUCCESS);
    report(MPI_Gather(in, 1, MPI_INT, out, 1, MPI_INT, wrong ? 0 : root, inter));
    MPI_Finalize();
}
