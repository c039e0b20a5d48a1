/* Keeps a million communicators alive at once, and uses some of them. */
#include "check.h"

enum { COUNT = 1000 * 1000 };

int main(void) {
    static MPI_Comm comms[COUNT];
    MPI_Init(NULL, NULL);
    for (int i = 0; i < COUNT; i++) MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    for (int i = 0; i < COUNT; i += 999) CHECK_EQ(sum_over(comms[i], i), i * size_of(comms[i]));
    for (int i = 0; i < COUNT; i++) MPI_Comm_free(&comms[i]);
    return MPI_Finalize();
}
