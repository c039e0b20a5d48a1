/* Random nested datatypes in GPU memory. Packing, unpacking and sending must give what they give on
 * the host, and leave the gaps alone. */
#include "twins.h"

enum { ROUNDS = 150, PARTS = 5 };

/* Every rank draws the same numbers. */
static int draw(int bound) { return rand() % bound; }

/* No two of its bytes overlap. */
static MPI_Datatype random_type(int depth) {
    const MPI_Datatype named[] = {MPI_CHAR, MPI_SHORT, MPI_INT, MPI_DOUBLE, MPI_C_DOUBLE_COMPLEX, MPI_DOUBLE_INT};
    MPI_Datatype made, parts[PARTS];
    MPI_Aint lower, extent, places[PARTS], end = draw(2) * 16;
    int lengths[PARTS], count = depth ? 1 + draw(PARTS) : 0, is_list = draw(2);
    if (count == 0) return MPI_Type_dup(named[draw(6)], &made), made;
    for (int at = 0; at < (is_list ? count : 1); at++) {
        parts[at] = random_type(depth - 1);
        MPI_Type_get_extent(parts[at], &lower, &extent);
        lengths[at] = 1 + draw(3), places[at] = end - lower;
        end += lengths[at] * extent + draw(3) * (draw(4) ? 16 : 1);
    }
    if (is_list) MPI_Type_create_struct(count, lengths, places, parts, &made);
    else MPI_Type_create_hvector(3 * count, lengths[0], draw(4) ? end : -end, parts[0], &made);
    for (int at = 0; at < (is_list ? count : 1); at++) MPI_Type_free(&parts[at]);
    return made;
}

static char *random_twin(size_t size) {
    char *bytes = new_twin(size);
    for (size_t at = 0, seed = rand(); at < size; at++) bytes[at] = (at + seed) * 2654435761u >> 13;
    return bytes;
}

/* Does `statement` with `from` and `to` on the host and then in their twins, and compares. */
#define BOTH_WAYS(source, source_offset, target, target_offset, target_size, statement) \
    do {                                                                                \
        char *expected = memcpy(malloc(target_size + 1), target, target_size);          \
        char *from = source + source_offset, *to = expected + target_offset;            \
        position = 0;                                                                   \
        statement;                                                                      \
        from = (char *)to_mpi(source) + source_offset;                                  \
        to = (char *)to_mpi(target) + target_offset, position = 0;                      \
        statement;                                                                      \
        from_mpi(target);                                                               \
        CHECK(memcmp(target, expected, target_size) == 0);                              \
        free(expected);                                                                 \
    } while (0)

static void one_round(int next, int previous) {
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Datatype type = random_type(draw(4));
    MPI_Aint lower, extent, true_lower, true_extent;
    int size;
    MPI_Type_commit(&type);
    MPI_Type_size(type, &size);
    MPI_Type_get_extent(type, &lower, &extent);
    MPI_Type_get_true_extent(type, &true_lower, &true_extent);
    int count = 1 + draw(1 + (draw(25) ? 60000 : 1200000) / size), len = count * size;
    size_t span = (count - 1) * extent + true_extent;
    char *data = random_twin(span), *room = random_twin(span), *packed = random_twin(len);
    MPI_Aint base = -true_lower;
    {
        int position;
        BOTH_WAYS(packed, 0, room, base, span, MPI_Unpack(from, len, &position, to, count, type, world));
        BOTH_WAYS(data, base, packed, 0, len, MPI_Pack(from, count, type, to, len, &position, world));
    }
    MPI_Aint position;
    BOTH_WAYS(data, base, packed, 0, len, MPI_Pack_external("external32", from, count, type, to, len, &position));
    BOTH_WAYS(packed, 0, room, base, span, MPI_Unpack_external("external32", from, len, &position, to, count, type));
    memset(room, 0x55, span);
    BOTH_WAYS(data, base, room, base, span,
              MPI_Sendrecv(from, count, type, next, 0, to, count, type, previous, 0, world, MPI_STATUS_IGNORE));
    BOTH_WAYS(data, base, packed, 0, len,
              MPI_Sendrecv(from, count, type, next, 0, to, len, MPI_PACKED, previous, 0, world, MPI_STATUS_IGNORE));
    free_twin(data), free_twin(room), free_twin(packed);
    MPI_Type_free(&type);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD), ranks = size_of(MPI_COMM_WORLD);
    for (int round = 0; round < (argc > 1 ? atoi(argv[1]) : ROUNDS); round++) {
        srand(round);
        one_round((rank + 1) % ranks, (rank + ranks - 1) % ranks);
    }
    if (rank == 0) puts("ok");
    return MPI_Finalize();
}
