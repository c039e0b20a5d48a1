/* What Rust cannot define: variadic functions, and data of the vendors' names and sizes.
 * Each library is this file, its ABI's own, and definitions generated from constants.txt.
 *
 * Executables copy data symbols into themselves at load time, so we use only their addresses. */
#include <mpi.h>

#define OBJECT(name, size) \
    _Alignas(64) unsigned char name##_storage[size] __asm__(#name)

#define COPY_FUNCTION(name, Handle, copies)                                                     \
    int name(Handle object, int keyval, void *extra_state, void *in, void *out, int *flag)      \
    {                                                                                           \
        if (copies)                                                                             \
            *(void **)out = in;                                                                 \
        *flag = copies;                                                                         \
        return MPI_SUCCESS;                                                                     \
    }

int PMPI_Pcontrol(const int level, ...)
{
    return MPI_SUCCESS;
}
int MPI_Pcontrol(const int level, ...) __attribute__((weak, alias("PMPI_Pcontrol")));

