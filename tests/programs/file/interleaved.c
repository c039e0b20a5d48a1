/* Ranks write every n-th number of one file at the same time, independently and through two opens.
 * Then they do so on a disk that is too small, if the argument names a file on one. */
#include "check.h"

#define COUNT 300000

static int numbers[COUNT];

static int write_share(const char *path, int rank, int size) {
    MPI_File file;
    MPI_Datatype share;
    CHECK(!MPI_File_open(MPI_COMM_SELF, path, MPI_MODE_CREATE | MPI_MODE_WRONLY, MPI_INFO_NULL, &file));
    MPI_Type_vector(COUNT, 1, size, MPI_INT, &share);
    MPI_Type_commit(&share);
    MPI_File_set_view(file, rank * sizeof(int), MPI_INT, share, "native", MPI_INFO_NULL);
    MPI_Barrier(MPI_COMM_WORLD);
    int code = MPI_File_write(file, numbers, COUNT, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_close(&file);
    return code;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD), number, index = 0;
    for (int i = 0; i < COUNT; i++) numbers[i] = i * size + rank;
    CHECK_CLASS(write_share("numbers", rank, size), MPI_SUCCESS);
    MPI_Barrier(MPI_COMM_WORLD);
    FILE *written = fopen("numbers", "r");
    while (fread(&number, sizeof number, 1, written)) CHECK_EQ(number, index++);
    CHECK_EQ(index, COUNT * size);
    if (argc > 1) CHECK_CLASS(write_share(argv[1], rank, size), MPI_ERR_NO_SPACE);
    return MPI_Finalize();
}
