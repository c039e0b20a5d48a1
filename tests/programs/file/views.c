/* Random views, accessed in every way, against a model of the file that each rank keeps whole. */
#include "twins.h"

enum { MAX_BYTES = 600000, MAX_BLOCKS = 4000, ROUNDS = 60, UNTOUCHED = 0xEE };
enum way { ALONE, TOGETHER, ALONE_NONBLOCKING, TOGETHER_NONBLOCKING, SPLIT, WAYS };

static int rank, size;
static unsigned char model[MAX_BYTES], actual[MAX_BYTES + 1], *data;

/* Every rank draws the same numbers. */
static int draw(int bound) { return rand() % bound; }

/* This rank's part of a file that is dealt out in blocks, some of them to nobody. */
struct share {
    int blocks, bytes, lengths[MAX_BLOCKS], offsets[MAX_BLOCKS];
};

static int deal(struct share *mine, int round) {
    static const int longest[] = {8, 300, 5000, 100000};
    int limit = longest[draw(4)], owners = size + draw(2), end = 0;
    mine->blocks = mine->bytes = 0;
    for (int block = 0, blocks = draw(MAX_BLOCKS); block < blocks; block++) {
        int len = 1 + draw(limit), owner = draw(owners);
        if (end + len > MAX_BYTES) break;
        for (int at = end; owner < size && at < end + len; at++) model[at] = (at + round) % 199;
        if (owner == rank) {
            mine->lengths[mine->blocks] = len;
            mine->offsets[mine->blocks++] = end;
            mine->bytes += len;
        }
        end += len;
    }
    return end;
}

static MPI_Info random_hints(void) {
    static const char *choices[] = {"enable", "disable", "automatic"};
    static const char *sizes[] = {"1000", "4096", "70000", "1048576"};
    static const char *nodes[] = {"1", "2", "3"};
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "romio_cb_read", choices[draw(3)]);
    MPI_Info_set(info, "romio_cb_write", choices[draw(3)]);
    MPI_Info_set(info, "romio_ds_read", choices[draw(3)]);
    MPI_Info_set(info, "romio_ds_write", choices[draw(3)]);
    MPI_Info_set(info, "cb_buffer_size", sizes[draw(4)]);
    MPI_Info_set(info, "ind_rd_buffer_size", sizes[draw(4)]);
    MPI_Info_set(info, "ind_wr_buffer_size", sizes[draw(4)]);
    MPI_Info_set(info, "cb_nodes", nodes[draw(3)]);
    return info;
}

/* The two directions differ only in the names of the functions. */
#define TRANSFER(verb)                                                                  \
    static int verb##_data(MPI_File fh, enum way way, int count, MPI_Datatype type) {   \
        MPI_Status status;                                                              \
        MPI_Request request = MPI_REQUEST_NULL;                                         \
        void *buffer = to_mpi(data);                                                    \
        switch (way) {                                                                  \
        case ALONE: MPI_File_##verb##_at(fh, 0, buffer, count, type, &status); break;     \
        case TOGETHER: MPI_File_##verb##_at_all(fh, 0, buffer, count, type, &status); break; \
        case ALONE_NONBLOCKING: MPI_File_i##verb##_at(fh, 0, buffer, count, type, &request); break; \
        case TOGETHER_NONBLOCKING: MPI_File_i##verb##_at_all(fh, 0, buffer, count, type, &request); break; \
        default:                                                                        \
            MPI_File_##verb##_at_all_begin(fh, 0, buffer, count, type);                   \
            MPI_File_##verb##_at_all_end(fh, buffer, &status);                          \
        }                                                                               \
        if (request != MPI_REQUEST_NULL) MPI_Wait(&request, &status);                   \
        from_mpi(data);                                                                 \
        MPI_Get_count(&status, type, &count);                                           \
        return count;                                                                   \
    }
TRANSFER(read)
TRANSFER(write)

static void check_file(const char *path, int len) {
    MPI_Barrier(MPI_COMM_WORLD);
    FILE *file = fopen(path, "rb");
    CHECK_EQ(fread(actual, 1, sizeof actual, file), len);
    CHECK(memcmp(actual, model, len) == 0);
    fclose(file);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void one_round(MPI_File fh, const char *path, int round) {
    static struct share mine;
    MPI_Datatype filetype, memory;
    memset(model, UNTOUCHED, sizeof model);
    MPI_File_set_view(fh, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL);
    MPI_File_write_at_all(fh, 0, model, rank == 0 ? MAX_BYTES : 0, MPI_BYTE, MPI_STATUS_IGNORE);

    int end = deal(&mine, round), step = 1 + draw(2);
    MPI_Info info = random_hints();
    MPI_Type_indexed(mine.blocks, mine.lengths, mine.offsets, MPI_BYTE, &filetype);
    MPI_Type_create_resized(MPI_BYTE, 0, step, &memory);
    MPI_Type_commit(&filetype);
    MPI_Type_commit(&memory);
    MPI_File_set_view(fh, 0, MPI_BYTE, filetype, "native", info);
    MPI_File_set_atomicity(fh, draw(6) == 0);
    MPI_Type_free(&filetype);
    MPI_Info_free(&info);

    for (int block = 0, index = 0; block < mine.blocks; block++)
        for (int i = 0; i < mine.lengths[block]; i++)
            data[step * index++] = model[mine.offsets[block] + i];
    CHECK_EQ(write_data(fh, draw(WAYS), mine.bytes, memory), mine.bytes);
    check_file(path, MAX_BYTES);

    /* Half of the reads meet the end of the file. */
    int len = draw(2) ? end : draw(end + 1), expected = 0, index = 0;
    MPI_File_set_size(fh, len);
    memset(data, 0xFF, 2 * MAX_BYTES);
    int got = read_data(fh, draw(WAYS), mine.bytes, memory);
    for (int block = 0; block < mine.blocks; block++)
        for (int at = mine.offsets[block]; at < mine.offsets[block] + mine.lengths[block]; at++) {
            expected += at < len;
            CHECK_EQ(data[step * index++], at < len ? model[at] : 0xFF);
        }
    CHECK_EQ(got, expected);

    MPI_Offset position;
    MPI_File_seek(fh, 0, MPI_SEEK_END);
    MPI_File_get_position(fh, &position);
    CHECK(expected == mine.bytes || position == expected);
    MPI_Type_free(&memory);
}

int main(int argc, char **argv) {
    MPI_File fh;
    MPI_Init(&argc, &argv);
    rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD);
    srand(size);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    int amode = MPI_MODE_RDWR | MPI_MODE_CREATE | MPI_MODE_DELETE_ON_CLOSE;
    MPI_File_open(MPI_COMM_WORLD, "views.dat", amode, MPI_INFO_NULL, &fh);
    for (int round = 0; round < ROUNDS; round++) {
        data = new_twin(2 * MAX_BYTES);
        one_round(fh, "views.dat", round);
        free_twin(data);
    }
    MPI_File_close(&fh);
    CHECK(access("views.dat", F_OK) != 0);
    return MPI_Finalize();
}
