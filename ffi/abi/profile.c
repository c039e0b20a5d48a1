/* What the generated jumps need. ffi/generator/src/profile.rs says what they are for. */
#include <stddef.h>

/* As in ffi/src/profile.rs. */
struct function {
    const char *name;
    const void *plain;
};

/* The pointer is changed while MPI starts, when no other thread can be in these functions. */
#define TARGET(name, plain, wrapper)                                  \
    extern __typeof__(P##name) plain, wrapper;                        \
    static __typeof__(P##name) *target_##name = plain

