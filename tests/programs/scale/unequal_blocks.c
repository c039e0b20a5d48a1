/* A block that is shorter or longer than its receiver expects, on either side of what fits in a cell. */
#include <string.h>

#include "check.h"

enum { RANKS = 5, ROOM = 2000 };

int main(int argc, char **argv) {
    static char out[RANKS][ROOM], in[RANKS][ROOM];
    MPI_Init(&argc, &argv);
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
    int me = rank_in(world), lens[] = {1, 7, 1000, ROOM}, sent[RANKS], expected[RANKS], places[RANKS];
    memset(out, 'x', sizeof out);
    for (int pair = 0; pair < 16; pair++) {
        int len = lens[pair / 4], room = lens[pair % 4], class = len > room ? MPI_ERR_TRUNCATE : MPI_SUCCESS;
        for (int rank = 0; rank < RANKS; rank++)
            sent[rank] = rank == me ? 0 : len, expected[rank] = rank == me ? 0 : room, places[rank] = rank * ROOM;
        for (int call = 0; call < 3; call++) {
            memset(in, 0, sizeof in);
            int receives = call == 0 ? me == 0 : call == 1 ? me != 0 : 1, from = call == 1 ? 0 : (me + 1) % RANKS;
            int code = call == 0 ? MPI_Gatherv(out, sent[0], MPI_CHAR, in, expected, places, MPI_CHAR, 0, world)
                     : call == 1 ? MPI_Scatterv(out, sent, places, MPI_CHAR, in, expected[0], MPI_CHAR, 0, world)
                                 : MPI_Alltoallv(out, sent, places, MPI_CHAR, in, expected, places, MPI_CHAR, world);
            CHECK_CLASS(code, receives ? class : MPI_SUCCESS);
            if (receives) CHECK_EQ(strnlen(in[from], ROOM), len < room ? len : room);
        }
    }
    MPI_Finalize();
}
