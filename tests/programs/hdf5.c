/* Each rank writes a column of one parallel HDF5 data set, and then all read the whole of it. */
#include "check.h"
#include <hdf5.h>

enum { ROWS = 10000 };

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank = rank_in(MPI_COMM_WORLD), size = size_of(MPI_COMM_WORLD);
    int *values = calloc((size_t)ROWS * size, sizeof *values);

    hid_t parallel = H5Pcreate(H5P_FILE_ACCESS), collective = H5Pcreate(H5P_DATASET_XFER);
    CHECK(H5Pset_fapl_mpio(parallel, MPI_COMM_WORLD, MPI_INFO_NULL) >= 0);
    CHECK(H5Pset_dxpl_mpio(collective, H5FD_MPIO_COLLECTIVE) >= 0);

    hsize_t shape[] = {ROWS, size}, start[] = {0, rank}, count[] = {ROWS, 1};
    hid_t table = H5Screate_simple(2, shape, NULL), column = H5Screate_simple(1, count, NULL);
    hid_t file = H5Fcreate("table.h5", H5F_ACC_TRUNC, H5P_DEFAULT, parallel);
    hid_t set = H5Dcreate(file, "t", H5T_NATIVE_INT, table, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
    CHECK(H5Sselect_hyperslab(table, H5S_SELECT_SET, start, NULL, count, NULL) >= 0);
    for (int row = 0; row < ROWS; row++) values[row] = row * size + rank;
    CHECK(H5Dwrite(set, H5T_NATIVE_INT, column, table, collective, values) >= 0);
    CHECK(H5Dclose(set) >= 0 && H5Fclose(file) >= 0);

    file = H5Fopen("table.h5", H5F_ACC_RDONLY, parallel);
    set = H5Dopen(file, "t", H5P_DEFAULT);
    CHECK(H5Dread(set, H5T_NATIVE_INT, H5S_ALL, H5S_ALL, collective, values) >= 0);
    for (int i = 0; i < ROWS * size; i++) CHECK_EQ(values[i], i);
    CHECK(H5Dclose(set) >= 0 && H5Fclose(file) >= 0);

    puts("read back whole");
    free(values);
    return MPI_Finalize();
}
