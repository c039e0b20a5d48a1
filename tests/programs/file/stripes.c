/* Ranks write interleaved runs of 48 KiB, and rank 0 prints the hints in use. The arguments are the
 * program's own hints. */
#include <string.h>

#include "check.h"

enum { RUN = 48 << 10, RUNS = 40 };

int main(int argc, char **argv) {
    static char data[RUNS * RUN], read_back[RUNS * RUN];
    int rank, size, found;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Info info;
    MPI_Info_create(&info);
    for (int i = 1; i + 1 < argc; i += 2) MPI_Info_set(info, argv[i], argv[i + 1]);

    MPI_File file;
    MPI_Datatype runs;
    CHECK_EQ(MPI_File_open(MPI_COMM_WORLD, "striped", MPI_MODE_CREATE | MPI_MODE_RDWR, info, &file), MPI_SUCCESS);
    MPI_Type_vector(RUNS, RUN, size * RUN, MPI_BYTE, &runs);
    MPI_Type_commit(&runs);
    MPI_File_set_view(file, rank * RUN, MPI_BYTE, runs, "native", MPI_INFO_NULL);
    for (size_t i = 0; i < sizeof data; i++) data[i] = i / 7 + rank;
    CHECK_EQ(MPI_File_write_at_all(file, 0, data, sizeof data, MPI_BYTE, MPI_STATUS_IGNORE), MPI_SUCCESS);
    CHECK_EQ(MPI_File_read_at_all(file, 0, read_back, sizeof data, MPI_BYTE, MPI_STATUS_IGNORE), MPI_SUCCESS);
    CHECK(memcmp(data, read_back, sizeof data) == 0);

    MPI_File_get_info(file, &info);
    const char *keys[] = {"striping_unit", "striping_factor", "cb_buffer_size", "cb_nodes"};
    for (int i = 0; i < 4 && rank == 0; i++) {
        char value[32] = "none";
        MPI_Info_get_string(info, keys[i], &(int){sizeof value}, value, &found);
        printf("%s%c", value, i < 3 ? ' ' : '\n');
    }
    MPI_File_close(&file);
    MPI_Finalize();
}
