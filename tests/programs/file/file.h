/* Helpers for the programs that test MPI-IO. */
#include "check.h"

#define OK(call) check_success(call, #call, __FILE__, __LINE__)
#define IGNORE MPI_STATUS_IGNORE

enum { CREATE = MPI_MODE_RDWR | MPI_MODE_CREATE };

static inline void check_success(int code, const char *what, const char *file, int line) {
    char text[MPI_MAX_ERROR_STRING];
    if (code == MPI_SUCCESS) return;
    MPI_Error_string(code, text, &(int){0});
    fprintf(stderr, "%s:%d: %s failed: %s\n", file, line, what, text);
    exit(EXIT_FAILURE);
}

static inline int says(int code, const char *words) {
    char text[MPI_MAX_ERROR_STRING];
    MPI_Error_string(code, text, &(int){0});
    return strstr(text, words) != NULL;
}

static inline MPI_File open_on(MPI_Comm comm, const char *path, int amode) {
    MPI_File fh;
    OK(MPI_File_open(comm, path, amode, MPI_INFO_NULL, &fh));
    return fh;
}

static inline MPI_File open_file(const char *path, int amode) { return open_on(MPI_COMM_WORLD, path, amode); }
