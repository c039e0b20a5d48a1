/* Fortran's predefined callbacks. They are in C so that no Fortran compiler is needed for them. */
#include <dlfcn.h>
#include <string.h>

#define FORTRAN_ATTRIBUTE_FUNCTIONS(prefix, Word)                                              \
    void prefix##dup_fn_(int *object, int *keyval, Word *extra_state, Word *in, Word *out,     \
                         int *flag, int *ierror)                                               \
    {                                                                                          \
        *out = *in, *flag = 1, *ierror = MPI_SUCCESS;                                          \
    }                                                                                          \
    void prefix##null_copy_fn_(int *object, int *keyval, Word *extra_state, Word *in,          \
                               Word *out, int *flag, int *ierror)                              \
    {                                                                                          \
        *flag = 0, *ierror = MPI_SUCCESS;                                                      \
    }                                                                                          \
    void prefix##null_delete_fn_(int *object, int *keyval, Word *value, Word *extra_state,     \
                                 int *ierror)                                                  \
    {                                                                                          \
        *ierror = MPI_SUCCESS;                                                                 \
    }

FORTRAN_ATTRIBUTE_FUNCTIONS(mpi_, int)
FORTRAN_ATTRIBUTE_FUNCTIONS(mpi_comm_, MPI_Aint)
FORTRAN_ATTRIBUTE_FUNCTIONS(mpi_type_, MPI_Aint)
FORTRAN_ATTRIBUTE_FUNCTIONS(mpi_win_, MPI_Aint)

/* One of the procedures behind a vendor's generic MPI_Sizeof. */
#define FORTRAN_SIZEOF(name, bytes)                \
    void name(void *x, int *size, int *ierror)     \
    {                                              \
        *size = bytes;                             \
        if (ierror)                                \
            *ierror = MPI_SUCCESS;                 \
    }

/* It is only passed, never called. */
void mpi_conversion_fn_null_(void) {}

/* C knows Fortran's MPI_STATUS_IGNORE by one address, in MPI_F_STATUS_IGNORE. If we were opened with
 * RTLD_LOCAL, each later plug-in would use a common block of its own. So we put the library of
 * status_blocks.c in the global scope, where plug-ins look first. We stay out of it ourselves, since
 * our functions would replace those of other libraries, such as a serial build's MPI stubs. */
static void share_status_blocks(const char *library, const char *name, void *const ours[4])
{
    void *program = dlopen(NULL, RTLD_LAZY);
    void *opened = dlsym(program, name) ? NULL : dlopen(library, RTLD_NOW | RTLD_NODELETE);
    void **blocks = opened ? dlsym(opened, "ferrule_status_blocks") : NULL;
    if (blocks) {
        memcpy(blocks, ours, 4 * sizeof *blocks);
        dlopen(library, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
    }
    dlerror(); /* The program must not see our failed look-up. */
}

