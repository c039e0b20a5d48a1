/* strided long|any: two ranks exchange messages, puts and gets between every two of some layouts.
 * With `long`, only those that an adapter can move in place. */
#include "pattern.h"

enum { WORDS = 9 << 10, SPAN = 6 * WORDS, MOST_BLOCKS = 512 };

/* In words. Each block is `growth` longer than the last, and the order may be reversed. */
typedef struct {
    int block, gap, growth, descends;
} Layout;

/* A receiver can read the first three in place, and either end can gather or scatter the first six. */
enum { READABLE = 3, GATHERABLE = 6, LAYOUTS = 9 };
static const Layout layouts[LAYOUTS] = {
    {WORDS, 0, 0, 0}, {1024, 1, 0, 0}, {2500, 3000, 0, 0}, {256, 5, 0, 0},      {300, 70, 31, 0},
    {1100, 9, 0, 1},  {24, 8, 0, 0},   {1024, 5000, 0, 0}, {1, 3, 400, 1},
};

static uint64_t *memory;
static int places[WORDS];

/* Also notes where each packed word lies. */
static MPI_Datatype make(Layout layout) {
    int lengths[MOST_BLOCKS], starts[MOST_BLOCKS], count = 0;
    for (int word = 0, offset = 0; word < WORDS; count++) {
        int length = layout.block + count * layout.growth;
        lengths[count] = length = length < WORDS - word ? length : WORDS - word;
        starts[count] = layout.descends ? SPAN - offset - length : offset;
        for (int at = 0; at < length; at++) places[word++] = starts[count] + at;
        offset += length + layout.gap;
    }
    MPI_Datatype type;
    MPI_Type_indexed(count, lengths, starts, MPI_UINT64_T, &type);
    MPI_Type_commit(&type);
    return type;
}

static void store(uint64_t number) {
    for (int word = 0; word < WORDS; word++) memory[places[word]] = number << 32 | word;
}

/* It leaves the memory all zeros, as the gaps must be. */
static void take(uint64_t number) {
    for (int word = 0; word < WORDS; word++) CHECK_EQ(memory[places[word]], number << 32 | word), memory[places[word]] = 0;
    uint64_t gaps = 0;
    for (int at = 0; at < SPAN; at++) gaps |= memory[at];
    CHECK_EQ(gaps, 0);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD), only_long = strcmp(argv[1], "long") == 0, number = 0;
    int sent = only_long ? READABLE : LAYOUTS, received = only_long ? GATHERABLE : LAYOUTS;
    memory = calloc(SPAN, sizeof *memory);
    for (int from = 0; from < sent; from++)
        for (int to = 0; to < received; to++) {
            int sends = ++number % 2 == rank;
            MPI_Datatype type = make(layouts[sends ? from : to]);
            if (sends) store(number), MPI_Send(memory, 1, type, 1 - rank, 0, MPI_COMM_WORLD);
            else MPI_Recv(memory, 1, type, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            take(number);
            MPI_Type_free(&type);
        }

    MPI_Win window;
    static uint64_t exposed[WORDS];
    MPI_Win_create(exposed, sizeof exposed, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    for (int local = 0; local < received; local++) {
        MPI_Datatype type = make(layouts[local]);
        store(++number);
        MPI_Win_fence(0, window);
        MPI_Put(memory, 1, type, 1 - rank, 0, WORDS, MPI_UINT64_T, window);
        MPI_Win_fence(0, window);
        verify(exposed, sizeof exposed, number);
        take(number);
        MPI_Get(memory, 1, type, 1 - rank, 0, WORDS, MPI_UINT64_T, window);
        MPI_Win_fence(0, window);
        take(number);
        MPI_Type_free(&type);
    }
    MPI_Win_free(&window);
    if (rank == 0) puts("ok");
    return MPI_Finalize();
}
