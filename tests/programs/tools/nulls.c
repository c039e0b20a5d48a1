/* Native methods for Nulls.java. */
#include <mpi.h>
#include <stddef.h>

void Java_Nulls_start(void) {
    MPI_Init(NULL, NULL);
}

void Java_Nulls_end(void) {
    MPI_Finalize();
}
