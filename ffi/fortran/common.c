/* Fortran's predefined callbacks. They are in C so that no Fortran compiler is needed for them. */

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

