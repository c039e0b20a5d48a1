/* Stands for another MPI's library, which must never be loaded. */
#include <stdio.h>
#include <stdlib.h>

__attribute__((constructor)) static void refuse(void) {
    fputs("the old MPI was loaded\n", stderr);
    exit(EXIT_FAILURE);
}

int PMPI_Init(int *argc, char ***argv) { return 0; }
int MPI_Get_library_version(char *text, int *length) { return 0; }
