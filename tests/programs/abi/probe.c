/* Prints what a program learns from its mpi.h. probed.h has a line for each constant. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#define NUMBER(name) printf(#name " %lld\n", (long long)(name));
#define SIZE(type) printf(#type " %zu %zu\n", sizeof(type), _Alignof(type));
#define ADDRESS(name) printf(#name " %s\n", symbol_at((void *)(name)));
#define FORTRAN(name, kind) printf(#name " in Fortran %d\n", (int)MPI_##kind##_c2f(name));

const char *symbol_at(void *address) {
    Dl_info place;
    return dladdr(address, &place) && place.dli_saddr == address ? place.dli_sname : "no symbol";
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    SIZE(MPI_Aint) SIZE(MPI_Count) SIZE(MPI_Offset) SIZE(MPI_Status) SIZE(MPI_Comm) SIZE(MPI_File)
    NUMBER(offsetof(MPI_Status, MPI_SOURCE))
    NUMBER(offsetof(MPI_Status, MPI_TAG))
    NUMBER(offsetof(MPI_Status, MPI_ERROR))
#include "probed.h"
    MPI_Finalize();
}
