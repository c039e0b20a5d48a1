/* The predefined operations against C's own, at lengths that do and do not fill vectors. */
#include <complex.h>
#include <stdbool.h>
#include <stdint.h>

#include "twins.h"

enum { LEN = 101 };

static void reduce(const void *in, void *inout, size_t size, int len, MPI_Datatype datatype, MPI_Op op) {
    void *left = memcpy(new_twin(size), in, size), *right = memcpy(new_twin(size), inout, size);
    MPI_Reduce_local(to_mpi(left), to_mpi(right), len, datatype, op);
    from_mpi(right);
    memcpy(inout, right, size);
    free_twin(left), free_twin(right);
}

#define TRY(T, datatype, op, make, result)                                            \
    for (int len = 1; len <= LEN; len += 50) {                                        \
        T in[LEN + 1], old[LEN + 1], out[LEN + 1];                                    \
        for (int at = 0; at <= LEN; at++) in[at] = make, out[at] = old[at] = make;    \
        reduce(in, out, sizeof in, len, datatype, op);                                \
        for (int at = 0; at <= LEN; at++) {                                           \
            T a = in[at], b = old[at], wanted = at < len ? (T)(result) : b;           \
            check_equal(out[at] == wanted, 1, #op " on " #T, __FILE__, __LINE__);     \
        }                                                                             \
    }

#define SMALL (rand() % 41 - 20)
#define ARITHMETIC(T, datatype, make) \
    TRY(T, datatype, MPI_SUM, make, a + b) TRY(T, datatype, MPI_PROD, make, a * b)
#define REAL(T, datatype, make)                    \
    ARITHMETIC(T, datatype, make)                  \
    TRY(T, datatype, MPI_MAX, make, a > b ? a : b) \
    TRY(T, datatype, MPI_MIN, make, a < b ? a : b)
#define LOGICAL(T, datatype)                       \
    TRY(T, datatype, MPI_LAND, SMALL / 8, a && b)  \
    TRY(T, datatype, MPI_LOR, SMALL / 8, a || b)   \
    TRY(T, datatype, MPI_LXOR, SMALL / 8, !a != !b)
#define INTEGER(T, datatype)                  \
    REAL(T, datatype, SMALL)                  \
    LOGICAL(T, datatype)                      \
    TRY(T, datatype, MPI_BAND, SMALL, a & b)  \
    TRY(T, datatype, MPI_BOR, SMALL, a | b)   \
    TRY(T, datatype, MPI_BXOR, SMALL, a ^ b)

#define LOCATED(T, datatype)                                                              \
    for (int sign = -1; sign <= 1; sign += 2) {                                           \
        struct { T value; int index; } in[LEN], old[LEN], out[LEN];                       \
        for (int at = 0; at < LEN; at++) {                                                \
            in[at].value = SMALL / 8, old[at].value = SMALL / 8;                          \
            in[at].index = SMALL, old[at].index = SMALL, out[at] = old[at];               \
        }                                                                                 \
        reduce(in, out, sizeof in, LEN, datatype, sign > 0 ? MPI_MAXLOC : MPI_MINLOC);    \
        for (int at = 0; at < LEN; at++) {                                                \
            T lead = sign * (in[at].value - old[at].value);                               \
            int wins = lead > 0 || (lead == 0 && in[at].index < old[at].index);           \
            CHECK(out[at].value == (wins ? in : old)[at].value);                          \
            CHECK_EQ(out[at].index, (wins ? in : old)[at].index);                         \
        }                                                                                 \
    }

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    INTEGER(int8_t, MPI_INT8_T) INTEGER(uint8_t, MPI_UINT8_T)
    INTEGER(int16_t, MPI_INT16_T) INTEGER(int32_t, MPI_INT32_T) INTEGER(uint32_t, MPI_UINT32_T)
    INTEGER(int64_t, MPI_INT64_T) INTEGER(uint64_t, MPI_UINT64_T)
    TRY(uint16_t, MPI_UINT16_T, MPI_MAX, SMALL, a > b ? a : b)
    LOGICAL(bool, MPI_C_BOOL)
    REAL(float, MPI_FLOAT, SMALL / 7.0f)
    REAL(double, MPI_DOUBLE, SMALL / 7.0)
    REAL(long double, MPI_LONG_DOUBLE, SMALL / 7.0L)
    ARITHMETIC(float complex, MPI_C_FLOAT_COMPLEX, SMALL + SMALL * I)
    ARITHMETIC(double complex, MPI_C_DOUBLE_COMPLEX, SMALL + SMALL * I)
    ARITHMETIC(long double complex, MPI_C_LONG_DOUBLE_COMPLEX, SMALL + SMALL * I)
    LOCATED(short, MPI_SHORT_INT) LOCATED(int, MPI_2INT) LOCATED(long, MPI_LONG_INT)
    LOCATED(float, MPI_FLOAT_INT) LOCATED(double, MPI_DOUBLE_INT) LOCATED(long double, MPI_LONG_DOUBLE_INT)
    MPI_Finalize();
}
