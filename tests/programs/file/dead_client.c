/* A server shares a file with each client. mock.c kills the clients, each one step later, until one
 * lives to the end. usage: dead_client server | client, then 1 if its ranks come last, or 0 */
#include "file.h"

#include <dirent.h>

enum { COUNT = 70000 };

static int entries(const char *folder, const char *part) {
    int count = 0;
    DIR *listing = opendir(folder);
    for (struct dirent *entry; (entry = readdir(listing));) count += strstr(entry->d_name, part) != NULL;
    closedir(listing);
    return count;
}

/* The descriptors of files, those of the shared pointer among them. */
static int open_files(void) {
    int count = 0;
    for (int fd = 0; fd < 1024; fd++) {
        char link[64], target[4096] = "";
        snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
        if (readlink(link, target, sizeof target - 1) > 0)
            count += strstr(target, "shared.dat") || strstr(target, "ferrule-pointer");
    }
    return count;
}

/* Every call is made, whatever became of the one before. */
static int use_file(MPI_Comm comm, int is_server) {
    static int values[COUNT];
    int rank = rank_in(comm), failed = 0;
    MPI_File fh;
    MPI_Request request;
    MPI_Datatype spaced;
    if (MPI_File_open(comm, "shared.dat", CREATE | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &fh)) return 1;
    MPI_Type_create_resized(MPI_INT, 0, size_of(comm) * sizeof(int), &spaced);
    MPI_Type_commit(&spaced);
    /* A client may die with the shared pointer's lock, before the server has used the pointer. */
    if (!is_server) OK(MPI_File_write_shared(fh, values, 1, MPI_INT, IGNORE));
    failed |= MPI_File_write_ordered(fh, values, 1, MPI_INT, IGNORE);
    int code = MPI_File_write_shared(fh, values, 1, MPI_INT, IGNORE);
    CHECK(code == MPI_SUCCESS || class_of(code) == MPI_ERR_PROC_ABORTED || (!failed && says(code, "has died")));
    OK(MPI_File_iwrite_at(fh, 0, values, COUNT, MPI_INT, &request));
    OK(MPI_Wait(&request, IGNORE));
    failed |= MPI_File_set_atomicity(fh, 1);
    OK(MPI_File_write_at(fh, 0, values, 1, MPI_INT, IGNORE));
    failed |= MPI_File_set_atomicity(fh, 0);
    failed |= MPI_File_set_view(fh, rank * sizeof(int), MPI_INT, spaced, "native", MPI_INFO_NULL);
    failed |= MPI_File_write_all(fh, values, COUNT, MPI_INT, IGNORE);
    failed |= MPI_File_read_at_all_begin(fh, 0, values, COUNT, MPI_INT);
    failed |= MPI_File_read_at_all_end(fh, values, IGNORE);
    failed |= MPI_File_sync(fh);
    OK(MPI_File_iwrite_at_all(fh, 0, values, 100, MPI_INT, &request));
    OK(MPI_Request_free(&request));
    failed |= MPI_File_close(&fh);
    CHECK(fh == MPI_FILE_NULL);
    CHECK(entries(".", "shared.dat") == 0 || (failed && rank_in(MPI_COMM_WORLD) != 0));
    MPI_Type_free(&spaced);
    return failed;
}

int main(int argc, char **argv) {
    char port[MPI_MAX_PORT_NAME] = "";
    int is_server = strcmp(argv[1], "server") == 0, deaths = 0, failed;
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    if (!is_server) {
        CHECK(fscanf(fopen("port", "r"), "%s", port) == 1);
    } else if (rank_in(MPI_COMM_WORLD) == 0) {
        OK(MPI_Open_port(MPI_INFO_NULL, port));
        FILE *file = fopen("new-port", "w");
        CHECK(fputs(port, file) >= 0 && fclose(file) == 0 && rename("new-port", "port") == 0);
    }
    int threads = entries("/proc/self/task", "");
    do {
        MPI_Comm inter, both;
        OK((is_server ? MPI_Comm_accept : MPI_Comm_connect)(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &inter));
        /* The client may die before a rank of the server is out of this call. */
        failed = MPI_Intercomm_merge(inter, atoi(argv[2]), &both);
        if (!failed) {
            failed = use_file(both, is_server);
            failed |= MPI_Barrier(both);
            MPI_Comm_free(&both);
            CHECK(both == MPI_COMM_NULL);
        }
        MPI_Comm_disconnect(&inter);
        CHECK(inter == MPI_COMM_NULL);
        CHECK_EQ(open_files(), 0);
        failed = sum_over(MPI_COMM_WORLD, failed != 0);
        deaths += failed != 0;
    } while (failed && is_server);
    CHECK(!is_server || (deaths >= 10 && entries("/proc/self/task", "") < threads + deaths / 2));
    MPI_Finalize();
    return failed;
}
