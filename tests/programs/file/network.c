/* What a node's cache could spoil when the ranks are on different nodes.
 * usage: network LOCKS SERVER_FOLDER FOLDER...
 * LOCKS is "hold" or "fail". Rank 0 checks contents in SERVER_FOLDER. The FOLDERs, which are one
 * folder as different mounts show it, are dealt out to the ranks. */
#include "file.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>

enum { PART = 100, MAX_BYTES = 1 << 20 };

static int rank, size, last, locks_hold;
static const char *server_folder;
static char expected[MAX_BYTES], actual[MAX_BYTES + 1];

static void barrier(void) { MPI_Barrier(MPI_COMM_WORLD); }

static int read_on_server(const char *name) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", server_folder, name);
    FILE *file = fopen(path, "rb");
    CHECK(file);
    int len = fread(actual, 1, sizeof actual, file);
    fclose(file);
    return len;
}

static void check_and_delete(const char *name, int len) {
    barrier();
    if (rank == 0) {
        CHECK_EQ(read_on_server(name), len);
        for (int at = 0; at < len; at++) CHECK_EQ(actual[at], expected[at]);
        OK(MPI_File_delete(name, MPI_INFO_NULL));
    }
    barrier();
}

static MPI_Offset size_of_file(MPI_File fh) {
    MPI_Offset len;
    OK(MPI_File_get_size(fh, &len));
    return len;
}

static char byte_at(MPI_File fh, MPI_Offset at) {
    char byte = '?';
    OK(MPI_File_read_at(fh, at, &byte, 1, MPI_CHAR, IGNORE));
    return byte;
}

static void sync_barrier_sync(MPI_File fh) {
    OK(MPI_File_sync(fh));
    barrier();
    OK(MPI_File_sync(fh));
}

enum way { ALONE, TOGETHER, AGGREGATED, NONBLOCKING, SIEVED, WAYS };

/* The ranks own alternate runs of one page, which each has read, and a last run belongs to nobody. */
static void disjoint_writes_to_one_page_all_arrive(MPI_Comm comm, enum way way) {
    enum { RUNS = 6 };
    char mine[RUNS * PART];
    int stride = (size + 1) * PART, len = RUNS * stride;
    MPI_Datatype filetype;
    MPI_Request request;
    MPI_Info info;
    MPI_File fh = open_on(comm, "page", CREATE);
    memset(expected, '.', len);
    if (rank == 0) OK(MPI_File_write_at(fh, 0, expected, len, MPI_CHAR, IGNORE));
    sync_barrier_sync(fh);
    CHECK_EQ(byte_at(fh, len - 1), '.');

    MPI_Info_create(&info);
    if (way == AGGREGATED) MPI_Info_set(info, "cb_buffer_size", "512");
    if (way == SIEVED) MPI_Info_set(info, "romio_ds_write", "enable");
    MPI_Type_vector(RUNS, PART, stride, MPI_CHAR, &filetype);
    MPI_Type_commit(&filetype);
    OK(MPI_File_set_view(fh, rank * PART, MPI_CHAR, filetype, "native", info));
    memset(mine, 'a' + rank, sizeof mine);
    barrier();
    if (way == NONBLOCKING) {
        OK(MPI_File_iwrite(fh, mine, sizeof mine, MPI_CHAR, &request));
        OK(MPI_Wait(&request, IGNORE));
    } else {
        int together = way == TOGETHER || way == AGGREGATED;
        OK((together ? MPI_File_write_all : MPI_File_write)(fh, mine, sizeof mine, MPI_CHAR, IGNORE));
    }
    barrier();
    OK(MPI_File_close(&fh));
    MPI_Type_free(&filetype);
    MPI_Info_free(&info);
    for (int at = 0; at < len; at++)
        if (at % stride < size * PART) expected[at] = 'a' + at % stride / PART;
    check_and_delete("page", len);
}

static void data_and_size_are_seen_after_sync_barrier_sync(MPI_Comm comm) {
    MPI_Offset position;
    MPI_File fh = open_on(comm, "growing", CREATE);
    for (int round = 1; round <= 2 * size; round++) {
        char byte = 'a' + round;
        for (int at = 0; at <= round && rank == round % size; at += round)
            OK(MPI_File_write_at(fh, at * 3000, &byte, 1, MPI_CHAR, IGNORE));
        sync_barrier_sync(fh);
        CHECK_EQ(size_of_file(fh), round * 3000 + 1);
        OK(MPI_File_seek(fh, 0, MPI_SEEK_END));
        OK(MPI_File_get_position(fh, &position));
        CHECK_EQ(position, round * 3000 + 1);
        CHECK(byte_at(fh, 0) == byte && byte_at(fh, round * 3000) == byte);
        char tail[] = "????????";
        OK(MPI_File_read_at(fh, round * 3000, tail, 8, MPI_CHAR, IGNORE));
        CHECK(tail[0] == byte && strcmp(tail + 1, "???????") == 0);
        sync_barrier_sync(fh);
    }
    OK(MPI_File_close(&fh));
    barrier();
    if (rank == last) OK(MPI_File_delete("growing", MPI_INFO_NULL));
    barrier();
}

static void sizes_are_the_servers(void) {
    MPI_File fh = open_file("sized", CREATE);
    OK(MPI_File_set_size(fh, 10));
    CHECK_EQ(size_of_file(fh), 10);
    barrier();
    /* Rank 0 has last seen the size that it is about to set. */
    if (rank == last) OK(MPI_File_write_at(fh, 5, "0123456789", 10, MPI_CHAR, IGNORE));
    OK(MPI_File_set_size(fh, 10));
    CHECK_EQ(size_of_file(fh), 10);
    barrier();
    if (rank == last) OK(MPI_File_write_at(fh, 5000, "x", 1, MPI_CHAR, IGNORE));
    OK(MPI_File_preallocate(fh, 20000));
    CHECK_EQ(size_of_file(fh), 20000);
    OK(MPI_File_close(&fh));

    for (int writer = 0; writer < size; writer++) {
        if (rank == writer) {
            fh = open_on(MPI_COMM_SELF, "sized", MPI_MODE_WRONLY | MPI_MODE_APPEND);
            OK(MPI_File_write(fh, &(char){'a' + rank}, 1, MPI_CHAR, IGNORE));
            OK(MPI_File_close(&fh));
        }
        barrier();
    }
    memset(expected, 0, 20000);
    memcpy(expected + 5, "01234", 5);
    expected[5000] = 'x';
    for (int writer = 0; writer < size; writer++) expected[20000 + writer] = 'a' + writer;
    check_and_delete("sized", 20000 + size);
}

static void write_alone(const char *name, char byte) {
    MPI_File fh = open_on(MPI_COMM_SELF, name, CREATE | MPI_MODE_EXCL);
    OK(MPI_File_write(fh, &byte, 1, MPI_CHAR, IGNORE));
    OK(MPI_File_close(&fh));
}

static void all_read(const char *name, char byte) {
    barrier();
    MPI_File fh = open_file(name, MPI_MODE_RDONLY);
    CHECK_EQ(byte_at(fh, 0), byte);
    OK(MPI_File_close(&fh));
}

/* It leaves the failed lookup in the node's cache. */
static void all_miss(const char *name) {
    MPI_File fh;
    barrier();
    CHECK_CLASS(MPI_File_open(MPI_COMM_SELF, name, MPI_MODE_RDONLY, MPI_INFO_NULL, &fh), MPI_ERR_NO_SUCH_FILE);
    CHECK(access(name, F_OK) != 0);
    barrier();
}

static void names_are_looked_up_on_the_server(void) {
    for (int exclusive = 0; exclusive <= MPI_MODE_EXCL; exclusive += MPI_MODE_EXCL) {
        all_miss("name");
        MPI_File fh = open_file("name", CREATE | MPI_MODE_DELETE_ON_CLOSE | exclusive), again;
        CHECK_EQ(size_of_file(fh), 0);
        CHECK_CLASS(MPI_File_open(MPI_COMM_WORLD, "name", CREATE | MPI_MODE_EXCL, MPI_INFO_NULL, &again),
                    MPI_ERR_FILE_EXISTS);
        OK(MPI_File_write_at(fh, rank, "x", 1, MPI_CHAR, IGNORE));
        OK(MPI_File_close(&fh));
    }
    for (int maker = 0; maker < size; maker++) {
        all_miss("folder/name");
        if (rank == maker) {
            CHECK(mkdir("folder", 0777) == 0 && symlink("folder/name", "link") == 0);
            write_alone("folder/name", 'a');
        }
        all_read("folder/name", 'a');
        if (rank == maker) {
            OK(MPI_File_delete("folder/name", MPI_INFO_NULL));
            write_alone("folder/name", 'b');
        }
        all_read("folder/name", 'b');
        all_miss("folder/old");
        /* The old file lives on, so no stale handle gives the change away. */
        if (rank == maker) {
            CHECK(rename("folder/name", "folder/old") == 0);
            write_alone("folder/name", 'c');
        }
        all_read("link", 'c');
        all_miss("folder/new");
        if (rank == maker) CHECK(rename("folder/old", "folder/new") == 0);
        barrier();
        if (rank == (maker + 1) % size) {
            OK(MPI_File_delete("folder/new", MPI_INFO_NULL));
            OK(MPI_File_delete("folder/name", MPI_INFO_NULL));
            CHECK(unlink("link") == 0 && rmdir("folder") == 0);
        }
    }
    barrier();
}

/* Each place is handed out once, or the call fails and says why. */
static void the_shared_pointer_counts_or_refuses(void) {
    enum { EACH = 15 };
    int written = 0, counts[128] = {0}, all[size];
    MPI_File fh = open_file("log", CREATE);
    OK(MPI_File_write_ordered(fh, &(char){'A' + rank}, 1, MPI_CHAR, IGNORE));
    for (int code = MPI_SUCCESS; written < EACH && code == MPI_SUCCESS; written += code == MPI_SUCCESS) {
        code = MPI_File_write_shared(fh, &(char){'a' + rank}, 1, MPI_CHAR, IGNORE);
        if (locks_hold) OK(code);
        CHECK(code == MPI_SUCCESS || says(code, "mount it with locks"));
    }
    OK(MPI_File_write_ordered(fh, &(char){'A' + rank}, 1, MPI_CHAR, IGNORE));
    OK(MPI_File_close(&fh));
    MPI_Allgather(&written, 1, MPI_INT, all, 1, MPI_INT, MPI_COMM_WORLD);
    int len = 2 * size + sum_over(MPI_COMM_WORLD, written);
    if (rank == 0) {
        CHECK_EQ(read_on_server("log"), len);
        for (int at = 0; at < len; at++) counts[(int)actual[at]]++;
        for (int other = 0; other < size; other++) {
            CHECK_EQ(counts['a' + other], all[other]);
            CHECK(actual[other] == 'A' + other && actual[len - size + other] == 'A' + other);
        }
        OK(MPI_File_delete("log", MPI_INFO_NULL));
    }
    barrier();
}

static void *overwrite_and_read(void *fh) {
    enum { COUNT = 8 };
    static _Atomic int rounds;
    int values[COUNT];
    for (int round = 0; round < 5; round++) {
        for (int i = 0, value = rounds++ * size + rank; i < COUNT; i++) values[i] = value;
        OK(MPI_File_write_at(*(MPI_File *)fh, 0, values, COUNT, MPI_INT, IGNORE));
        OK(MPI_File_read_at(*(MPI_File *)fh, 0, values, COUNT, MPI_INT, IGNORE));
        for (int i = 0; i < COUNT; i++) CHECK_EQ(values[i], values[0]);
    }
    return NULL;
}

/* In each rank, two threads share one open of the file, and a third has another. */
static void atomic_mode_is_kept_or_refused(void) {
    MPI_Datatype spaced;
    MPI_File opens[2];
    pthread_t threads[3];
    MPI_Type_create_resized(MPI_INT, 0, 9000, &spaced);
    MPI_Type_commit(&spaced);
    for (int i = 0; i < 2; i++) {
        int is_atomic;
        opens[i] = open_file("atomic", CREATE);
        OK(MPI_File_set_view(opens[i], 0, MPI_INT, spaced, "native", MPI_INFO_NULL));
        int code = MPI_File_set_atomicity(opens[i], 1);
        if (locks_hold) OK(code);
        MPI_File_get_atomicity(opens[i], &is_atomic);
        CHECK(locks_hold ? is_atomic : !is_atomic && says(code, "mount it with locks"));
    }
    for (int i = 0; i < 3 && locks_hold; i++) CHECK(pthread_create(&threads[i], NULL, overwrite_and_read, &opens[i / 2]) == 0);
    for (int i = 0; i < 3 && locks_hold; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < 2; i++) OK(MPI_File_close(&opens[i]));
    if (rank == 0) OK(MPI_File_delete("atomic", MPI_INFO_NULL));
    MPI_Type_free(&spaced);
}

/* It is long enough for the file's thread, and the parts meet within a page. */
static void long_nonblocking_writes_meet(void) {
    enum { LEN = 263000 };
    MPI_Request request;
    MPI_File fh = open_file("long", CREATE);
    for (int at = 0; at < size * LEN; at++) expected[at] = at % 101 + at / LEN;
    OK(MPI_File_iwrite_at(fh, rank * LEN, expected + rank * LEN, LEN, MPI_CHAR, &request));
    OK(MPI_Request_free(&request));
    OK(MPI_File_close(&fh));
    check_and_delete("long", size * LEN);
}

int main(int argc, char **argv) {
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &(int){0});
    rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD), last = size - 1;
    locks_hold = strcmp(argv[1], "hold") == 0, server_folder = argv[2];
    CHECK(size <= 3 && chdir(argv[3 + rank % (argc - 3)]) == 0);
    for (int separately = 0; separately < 2; separately++) {
        MPI_Comm comm = separately ? MPI_COMM_SELF : MPI_COMM_WORLD;
        for (enum way way = 0; way < WAYS; way++) disjoint_writes_to_one_page_all_arrive(comm, way);
        data_and_size_are_seen_after_sync_barrier_sync(comm);
    }
    sizes_are_the_servers();
    names_are_looked_up_on_the_server();
    the_shared_pointer_counts_or_refuses();
    atomic_mode_is_kept_or_refused();
    long_nonblocking_writes_meet();
    return MPI_Finalize();
}
