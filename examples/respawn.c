/* Heat spreads along a rod. When ranks fail, the others replace them and go on from a checkpoint.
 *
 *     mpiexec --with-ft ulfm -n 4 ./respawn 200000      and kill any of its processes
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CELLS_PER_RANK 64
#define STEPS_PER_CHECKPOINT 50
#define TRY(call) do { int error = (call); if (error) return error; } while (0)

/* Every rank has the whole checkpoint, so one survivor is enough. */
static int size, saved_step = -1;
static double *saved, *gathered;

/* Gives everyone the newest checkpoint that anyone has. */
static int restore(MPI_Comm comm, int rank) {
    int newest[2] = {saved_step, rank};
    TRY(MPI_Allreduce(MPI_IN_PLACE, newest, 1, MPI_2INT, MPI_MAXLOC, comm));
    memcpy(gathered, saved, size * sizeof(double[CELLS_PER_RANK]));
    TRY(MPI_Bcast(gathered, size * CELLS_PER_RANK, MPI_DOUBLE, newest[1], comm));
    memcpy(saved, gathered, size * sizeof(double[CELLS_PER_RANK]));
    saved_step = newest[0];
    return MPI_SUCCESS;
}

static int compute(MPI_Comm comm, int steps) {
    int rank;
    MPI_Comm_rank(comm, &rank);
    TRY(restore(comm, rank));
    int left = (rank + size - 1) % size, right = (rank + 1) % size;
    double cells[CELLS_PER_RANK + 2], next[CELLS_PER_RANK];
    memcpy(cells + 1, saved + rank * CELLS_PER_RANK, sizeof next);
    while (saved_step < steps) {
        for (int step = 0; step < STEPS_PER_CHECKPOINT; step++) {
            TRY(MPI_Sendrecv(cells + 1, 1, MPI_DOUBLE, left, 0, cells + CELLS_PER_RANK + 1, 1, MPI_DOUBLE,
                             right, 0, comm, MPI_STATUS_IGNORE));
            TRY(MPI_Sendrecv(cells + CELLS_PER_RANK, 1, MPI_DOUBLE, right, 1, cells, 1, MPI_DOUBLE, left, 1,
                             comm, MPI_STATUS_IGNORE));
            for (int i = 0; i < CELLS_PER_RANK; i++) next[i] = (cells[i] + 2 * cells[i + 1] + cells[i + 2]) / 4;
            memcpy(cells + 1, next, sizeof next);
        }
        /* A call that fails leaves its buffer undefined, so it must not be the checkpoint. */
        TRY(MPI_Allgather(next, CELLS_PER_RANK, MPI_DOUBLE, gathered, CELLS_PER_RANK, MPI_DOUBLE, comm));
        memcpy(saved, gathered, size * sizeof next);
        saved_step += STEPS_PER_CHECKPOINT;
    }
    double moment = 0;
    for (int i = 0; i < size * CELLS_PER_RANK; i++) moment += saved[i] * i * i;
    if (rank == 0) printf("after %d steps: %.17g\n", saved_step, moment);
    fflush(stdout);
    return MPI_SUCCESS;
}

/* Returns MPI_COMM_NULL, to all survivors of both sides, if a further failure gets in the way. */
static MPI_Comm merge(MPI_Comm inter, int is_new) {
    MPI_Comm merged = MPI_COMM_NULL;
    MPI_Comm_set_errhandler(inter, MPI_ERRORS_RETURN);
    if (MPI_Intercomm_merge(inter, is_new, &merged)) MPIX_Comm_revoke(inter);
    MPI_Comm_free(&inter);
    return merged;
}

static MPI_Comm repair(MPI_Comm comm, char *program, char *steps) {
    char wanted[16], *arguments[] = {steps, wanted, NULL};
    snprintf(wanted, sizeof wanted, "%d", size);
    for (int attempt = 0; attempt < 1000; attempt++) {
        MPI_Comm broken = comm, inter, merged;
        int survivors;
        MPIX_Comm_revoke(broken);
        MPIX_Comm_shrink(broken, &comm);
        MPI_Comm_free(&broken);
        MPI_Comm_size(comm, &survivors);
        if (survivors == size) return comm;
        if (MPI_Comm_spawn(program, arguments, size - survivors, MPI_INFO_NULL, 0, comm, &inter, MPI_ERRCODES_IGNORE))
            continue;
        if ((merged = merge(inter, 0)) == MPI_COMM_NULL) continue;
        MPI_Comm_free(&comm);
        return merged;
    }
    fprintf(stderr, "no replacement can be started\n");
    MPI_Abort(comm, 1);
    return MPI_COMM_NULL;
}

int main(int argc, char **argv) {
    char *steps = argc > 1 ? argv[1] : "1000";
    MPI_Comm comm, parent;
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_get_parent(&parent);
    if (parent == MPI_COMM_NULL) {
        /* Unlike MPI_Comm_dup, it cannot fail. */
        MPIX_Comm_shrink(MPI_COMM_WORLD, &comm);
        MPI_Comm_size(MPI_COMM_WORLD, &size);
        saved_step = 0;
    } else {
        if ((comm = merge(parent, 1)) == MPI_COMM_NULL) return MPI_Finalize();
        size = atoi(argv[2]);
    }
    saved = calloc(size, sizeof(double[CELLS_PER_RANK]));
    gathered = calloc(size, sizeof(double[CELLS_PER_RANK]));
    saved[CELLS_PER_RANK / 2] = 1000;

    for (;;) {
        int ranks;
        MPI_Comm_size(comm, &ranks);
        int is_done = ranks == size && compute(comm, atoi(steps)) == MPI_SUCCESS;
        /* Others may be waiting for this rank. */
        if (!is_done) MPIX_Comm_revoke(comm);
        if (MPIX_Comm_agree(comm, &is_done) == MPI_SUCCESS && is_done) break;
        comm = repair(comm, argv[0], steps);
    }
    MPI_Comm_free(&comm);
    return MPI_Finalize();
}
