/* A plug-in that starts MPI from C, and the program that the other plug-ins spawn. */
#include "check.h"

void check(int round, int has_own_blocks) { MPI_Init(NULL, NULL); }

void finish(void) { MPI_Finalize(); }

int main(int argc, char **argv) {
    MPI_Comm parent;
    CHECK_EQ(argc, 1);
    MPI_Init(NULL, NULL);
    MPI_Comm_get_parent(&parent);
    MPI_Comm_disconnect(&parent);
    MPI_Finalize();
}
