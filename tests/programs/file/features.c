/* Shared pointers, atomic mode, representations and errors of files. */
#include "file.h"

static int rank, size;

static MPI_File scratch_file(MPI_Datatype etype, const char *datarep) {
    MPI_File fh = open_file("scratch", MPI_MODE_RDWR | MPI_MODE_CREATE | MPI_MODE_DELETE_ON_CLOSE);
    OK(MPI_File_set_view(fh, 0, etype, etype, datarep, MPI_INFO_NULL));
    return fh;
}

static MPI_Offset shared_position(MPI_File fh) {
    MPI_Offset position;
    MPI_Barrier(MPI_COMM_WORLD);
    OK(MPI_File_get_position_shared(fh, &position));
    MPI_Barrier(MPI_COMM_WORLD);
    return position;
}

static void the_shared_pointer_hands_out_each_place_once(void) {
    enum { EACH = 200 };
    MPI_File fh = scratch_file(MPI_INT, "native");
    for (int i = 0; i < EACH; i++) OK(MPI_File_write_shared(fh, &(int){rank * EACH + i}, 1, MPI_INT, IGNORE));
    OK(MPI_File_write_ordered(fh, &(int){size * EACH + rank}, 1, MPI_INT, IGNORE));
    int total = size * (EACH + 1), value, sum = 0;
    CHECK_EQ(shared_position(fh), total);

    OK(MPI_File_seek_shared(fh, -size, MPI_SEEK_END));
    OK(MPI_File_read_ordered(fh, &value, 1, MPI_INT, IGNORE));
    CHECK_EQ(value, size * EACH + rank);
    OK(MPI_File_seek_shared(fh, -total, MPI_SEEK_CUR));
    for (int i = 0; i <= EACH; i++, sum += value) OK(MPI_File_read_shared(fh, &value, 1, MPI_INT, IGNORE));
    CHECK_EQ(sum_over(MPI_COMM_WORLD, sum), total * (total - 1) / 2);

    OK(MPI_File_set_view(fh, 8, MPI_INT, MPI_INT, "native", MPI_INFO_NULL));
    CHECK_EQ(shared_position(fh), 0);
    OK(MPI_File_close(&fh));
}

static void a_sequential_file_is_appended_to(void) {
    MPI_Offset disp, len;
    MPI_Datatype etype, filetype;
    char datarep[MPI_MAX_DATAREP_STRING];
    for (int pass = 0; pass < 2; pass++) {
        int amode = MPI_MODE_WRONLY | MPI_MODE_CREATE | MPI_MODE_APPEND | MPI_MODE_SEQUENTIAL;
        MPI_File fh = open_file("log", amode);
        OK(MPI_File_write_ordered(fh, "ab", 2, MPI_CHAR, IGNORE));
        OK(MPI_File_set_view(fh, MPI_DISPLACEMENT_CURRENT, MPI_INT, MPI_INT, "native", MPI_INFO_NULL));
        OK(MPI_File_get_view(fh, &disp, &etype, &filetype, datarep));
        OK(MPI_File_get_size(fh, &len));
        CHECK(disp == 2 * size * (pass + 1) && len == disp && etype == MPI_INT);
        CHECK_CLASS(MPI_File_write_at(fh, 0, &rank, 1, MPI_INT, IGNORE), MPI_ERR_UNSUPPORTED_OPERATION);
        OK(MPI_File_sync(fh));
        OK(MPI_File_close(&fh));
    }
    if (rank == 0) OK(MPI_File_delete("ufs:log", MPI_INFO_NULL));
}

static void atomic_accesses_do_not_mix(void) {
    enum { COUNT = 300 };
    int values[COUNT];
    MPI_Datatype spaced;
    MPI_Type_create_resized(MPI_INT, 0, 20000, &spaced);
    MPI_Type_commit(&spaced);
    MPI_File fh = scratch_file(MPI_INT, "native");
    OK(MPI_File_set_view(fh, 0, MPI_INT, spaced, "native", MPI_INFO_NULL));
    OK(MPI_File_set_atomicity(fh, 1));
    for (int round = 0; round < 20; round++) {
        for (int i = 0; i < COUNT; i++) values[i] = round * size + rank;
        OK(MPI_File_write_at(fh, 0, values, COUNT, MPI_INT, IGNORE));
        OK(MPI_File_read_at(fh, 0, values, COUNT, MPI_INT, IGNORE));
        for (int i = 0; i < COUNT; i++) CHECK_EQ(values[i], values[0]);
    }
    MPI_Type_free(&spaced);
    OK(MPI_File_close(&fh));
}

/* Rank 0 waits for a message that rank 1 sends only after its own collective write has ended. */
static void nonblocking_collectives_advance_in_other_calls(void) {
    MPI_Request requests[2];
    MPI_File fh = scratch_file(MPI_INT, "native");
    for (int i = 0; i < 2; i++) OK(MPI_File_iwrite_at_all(fh, i * size + rank, &rank, 1, MPI_INT, &requests[i]));
    if (rank == 0 && size > 1) MPI_Recv(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD, IGNORE);
    OK(MPI_Wait(&requests[1], IGNORE));
    OK(MPI_Wait(&requests[0], IGNORE));
    if (rank == 1) MPI_Send(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD);
    OK(MPI_File_close(&fh));
}

static void external32_scales_the_view(void) {
    long values[2] = {-2, rank}, back[3] = {0};
    unsigned char bytes[4];
    MPI_Aint extent;
    MPI_Status status;
    MPI_Datatype column;
    int count;
    MPI_Type_vector(2, 1, size, MPI_LONG, &column);
    MPI_Type_commit(&column);
    MPI_File fh = scratch_file(MPI_LONG, "external32");
    OK(MPI_File_get_type_extent(fh, column, &extent));
    CHECK_EQ(extent, 4 * (size + 1));
    OK(MPI_File_set_view(fh, 4 * rank, MPI_LONG, column, "external32", MPI_INFO_NULL));
    OK(MPI_File_write_all(fh, values, 2, MPI_LONG, IGNORE));
    OK(MPI_File_read_at(fh, 0, back, 3, MPI_LONG, &status));
    MPI_Get_count(&status, MPI_LONG, &count);
    CHECK(back[0] == -2 && back[1] == rank && count == (rank == size - 1 ? 2 : 3));

    OK(MPI_File_set_view(fh, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL));
    OK(MPI_File_read_at(fh, 4 * rank, bytes, 4, MPI_BYTE, IGNORE));
    CHECK(memcmp(bytes, "\xff\xff\xff\xfe", 4) == 0);
    MPI_Type_free(&column);
    OK(MPI_File_close(&fh));
}

/* A representation that keeps an int in one byte, and refuses those that do not fit. */
static int widen(void *user, MPI_Datatype type, int count, void *file, MPI_Offset at, void *state) {
    for (int i = 0; i < count; i++) ((int *)user)[at + i] = ((signed char *)file)[i];
    return MPI_SUCCESS;
}

static int shrink(void *user, MPI_Datatype type, int count, void *file, MPI_Offset at, void *state) {
    for (int i = 0; i < count; i++) {
        if (((int *)user)[at + i] > 127) return MPI_ERR_OTHER;
        ((signed char *)file)[i] = ((int *)user)[at + i];
    }
    return MPI_SUCCESS;
}

static int one_byte(MPI_Datatype type, MPI_Aint *extent, void *state) {
    *extent = 1;
    return MPI_SUCCESS;
}

static void a_program_can_define_a_representation(void) {
    int values[2] = {rank, -rank}, back[2];
    MPI_Offset len;
    OK(MPI_Register_datarep("tiny", widen, shrink, one_byte, NULL));
    CHECK_CLASS(MPI_Register_datarep("tiny", widen, shrink, one_byte, NULL), MPI_ERR_DUP_DATAREP);
    MPI_File fh = scratch_file(MPI_INT, "tiny");
    OK(MPI_File_write_at_all(fh, 2 * rank, values, 2, MPI_INT, IGNORE));
    OK(MPI_File_get_size(fh, &len));
    OK(MPI_File_read_at(fh, 2 * rank, back, 2, MPI_INT, IGNORE));
    CHECK(len == 2 * size && back[0] == rank && back[1] == -rank);
    CHECK_CLASS(MPI_File_write(fh, &(int){1000}, 1, MPI_INT, IGNORE), MPI_ERR_CONVERSION);
    OK(MPI_File_close(&fh));
}

static void check_failure(int code, int expected, const char *path) {
    CHECK_CLASS(code, expected);
    CHECK(says(code, path));
}

static void every_rank_hears_of_a_failure(void) {
    MPI_File fh;
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Info none = MPI_INFO_NULL;
    const char *path = rank == size - 1 ? "no such file" : "/dev/null";
    check_failure(MPI_File_open(world, path, MPI_MODE_RDONLY, none, &fh), MPI_ERR_NO_SUCH_FILE, "no such file");
    CHECK(fh == MPI_FILE_NULL);
    int exclusive = MPI_MODE_WRONLY | MPI_MODE_CREATE | MPI_MODE_EXCL;
    check_failure(MPI_File_open(world, "/dev/null", exclusive, none, &fh), MPI_ERR_FILE_EXISTS, "/dev/null");
    CHECK_CLASS(MPI_File_open(world, ".", MPI_MODE_RDONLY, none, &fh), MPI_ERR_BAD_FILE);
    CHECK_CLASS(MPI_File_open(world, "x", MPI_MODE_RDONLY | MPI_MODE_CREATE, none, &fh), MPI_ERR_AMODE);
    CHECK_CLASS(MPI_File_open(world, "x", MPI_MODE_RDONLY | MPI_MODE_RDWR, none, &fh), MPI_ERR_AMODE);
    int differing = rank ? MPI_MODE_RDONLY : MPI_MODE_RDWR;
    if (size > 1) CHECK_CLASS(MPI_File_open(world, "/dev/null", differing, none, &fh), MPI_ERR_NOT_SAME);

    /* Only the aggregator writes, and then only the last rank. */
    int values[64] = {0};
    MPI_Datatype spaced;
    MPI_Type_create_resized(MPI_INT, 0, size * sizeof(int), &spaced);
    MPI_Type_commit(&spaced);
    fh = open_file("/dev/full", MPI_MODE_WRONLY);
    OK(MPI_File_set_view(fh, rank * sizeof(int), MPI_INT, spaced, "native", none));
    check_failure(MPI_File_write_all(fh, values, 64, MPI_INT, IGNORE), MPI_ERR_NO_SPACE, "/dev/full");
    check_failure(MPI_File_write_all(fh, values, rank == size - 1, MPI_INT, IGNORE), MPI_ERR_NO_SPACE, "/dev/full");
    MPI_Type_free(&spaced);
    OK(MPI_File_close(&fh));
}

static void bad_arguments_are_refused(void) {
    MPI_Datatype backwards;
    MPI_Type_create_indexed_block(2, 1, (int[]){1, 0}, MPI_INT, &backwards);
    MPI_Type_commit(&backwards);
    MPI_File fh = open_file("/dev/null", MPI_MODE_WRONLY);
    MPI_Info none = MPI_INFO_NULL;
    int value = 0;
    CHECK_CLASS(MPI_File_read(fh, &value, 1, MPI_INT, IGNORE), MPI_ERR_ACCESS);
    CHECK_CLASS(MPI_File_write_at(fh, -1, &value, 1, MPI_INT, IGNORE), MPI_ERR_ARG);
    CHECK_CLASS(MPI_File_write_at(fh, 0x7fffffffffffffff, &value, 1, MPI_INT, IGNORE), MPI_ERR_ARG);
    CHECK_CLASS(MPI_File_write(fh, &value, -1, MPI_INT, IGNORE), MPI_ERR_COUNT);
    CHECK_CLASS(MPI_File_seek(fh, -1, MPI_SEEK_CUR), MPI_ERR_ARG);
    CHECK_CLASS(MPI_File_write_all_end(fh, &value, IGNORE), MPI_ERR_IO);
    CHECK_CLASS(MPI_File_set_view(fh, 0, MPI_INT, MPI_INT, "morse", none), MPI_ERR_UNSUPPORTED_DATAREP);
    CHECK_CLASS(MPI_File_set_view(fh, 0, MPI_INT, rank ? MPI_INT : backwards, "native", none), MPI_ERR_IO);
    CHECK_CLASS(MPI_File_set_view(fh, rank ? 0 : -8, MPI_INT, MPI_INT, "native", none), MPI_ERR_ARG);
    CHECK_CLASS(MPI_File_write_at_all(fh, rank ? 0 : 0x7fffffffffffffff, &value, 1, MPI_INT, IGNORE), MPI_ERR_ARG);
    if (size > 1) CHECK_CLASS(MPI_File_set_size(fh, rank), MPI_ERR_NOT_SAME);
    MPI_Type_free(&backwards);
    MPI_File closed = fh;
    OK(MPI_File_close(&fh));
    CHECK_CLASS(MPI_File_sync(closed), MPI_ERR_FILE);

    fh = open_file("/dev/null", MPI_MODE_RDONLY);
    CHECK_CLASS(MPI_File_write(fh, &value, 1, MPI_INT, IGNORE), MPI_ERR_READ_ONLY);
    OK(MPI_File_close(&fh));
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD);
    the_shared_pointer_hands_out_each_place_once();
    a_sequential_file_is_appended_to();
    atomic_accesses_do_not_mix();
    nonblocking_collectives_advance_in_other_calls();
    external32_scales_the_view();
    a_program_can_define_a_representation();
    every_rank_hears_of_a_failure();
    bad_arguments_are_refused();
    return MPI_Finalize();
}
