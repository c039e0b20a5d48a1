/* Failures that could get lost, and when a file is synced. With an argument, it leaves a failure for
 * MPI_Finalize. usage: errors [freed | split | sync] */
#define _GNU_SOURCE
#include "file.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

static int rank, last, syncs, sync_fails, close_fails, last_written = -1, fcntls;
static char data[1 << 20];

/* The library calls these in place of the C library's. */
int fsync(int fd) {
    struct stat status;
    syncs += fstat(fd, &status) == 0 && S_ISREG(status.st_mode);
    return sync_fails ? errno = EDQUOT, -1 : syscall(SYS_fsync, fd);
}

ssize_t pwrite64(int fd, const void *bytes, size_t len, off64_t at) {
    return syscall(SYS_pwrite64, last_written = fd, bytes, len, at);
}

int fcntl(int fd, int command, ...) {
    va_list list;
    va_start(list, command);
    long argument = va_arg(list, long);
    va_end(list);
    fcntls += fd == last_written;
    return syscall(SYS_fcntl, fd, command, argument);
}

int close(int fd) {
    int result = syscall(SYS_close, fd);
    return close_fails && fd == last_written ? close_fails = 0, errno = ENOSPC, -1 : result;
}

static void start_and_free(MPI_File fh, int len, int together) {
    MPI_Request request;
    OK((together ? MPI_File_iwrite_all : MPI_File_iwrite)(fh, data, rank == last ? len : 0, MPI_CHAR, &request));
    OK(MPI_Request_free(&request));
}

static void the_failure_of_a_freed_write_reaches_every_rank_once(int len, int together) {
    MPI_File fh = open_file("/dev/full", MPI_MODE_WRONLY);
    start_and_free(fh, len, together);
    CHECK_CLASS(MPI_File_sync(fh), MPI_ERR_NO_SPACE);
    OK(MPI_File_sync(fh));
    start_and_free(fh, len, together);
    CHECK_CLASS(MPI_File_close(&fh), MPI_ERR_NO_SPACE);
    CHECK(fh == MPI_FILE_NULL);
}

static void a_failure_that_was_reported_is_not_repeated(void) {
    MPI_Request request;
    MPI_File fh = open_file("/dev/full", MPI_MODE_WRONLY);
    OK(MPI_File_iwrite(fh, data, sizeof data, MPI_CHAR, &request));
    CHECK_CLASS(MPI_Wait(&request, IGNORE), MPI_ERR_NO_SPACE);
    OK(MPI_File_write_all_begin(fh, data, 1, MPI_CHAR));
    CHECK_CLASS(MPI_File_close(&fh), MPI_ERR_IO);
    CHECK_CLASS(MPI_File_write_all_end(fh, data, IGNORE), MPI_ERR_NO_SPACE);
    OK(MPI_File_close(&fh));
}

static void a_short_write_fails(void) {
    struct rlimit before;
    MPI_File fh = open_file("short", CREATE | MPI_MODE_DELETE_ON_CLOSE);
    signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &before);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, before.rlim_max});
    int code = MPI_File_write(fh, data, 1001, MPI_CHAR, IGNORE);
    setrlimit(RLIMIT_FSIZE, &before);
    CHECK_CLASS(code, MPI_ERR_IO);
    OK(MPI_File_close(&fh));
}

static MPI_File written_by_the_last(void) {
    MPI_File fh = open_file("data", CREATE);
    if (rank == last) OK(MPI_File_write(fh, data, 1, MPI_CHAR, IGNORE));
    return fh;
}

static void check_syncs_of_close(MPI_File fh, int expected) {
    syncs = 0;
    OK(MPI_File_close(&fh));
    CHECK_EQ(syncs, expected);
}

static void close_syncs_what_was_written_and_nothing_else(void) {
    check_syncs_of_close(open_file("data", CREATE), 0);
    check_syncs_of_close(written_by_the_last(), rank == last);
    MPI_File fh = written_by_the_last();
    OK(MPI_File_sync(fh));
    OK(MPI_File_read(fh, data, 1, MPI_CHAR, IGNORE));
    check_syncs_of_close(fh, 0);
    fh = open_file("data", CREATE);
    OK(MPI_File_set_size(fh, 0));
    check_syncs_of_close(fh, rank == 0);
}

static void a_local_file_is_neither_locked_nor_accessed_directly(void) {
    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", memfd_create("local", 0));
    MPI_File fh = open_on(MPI_COMM_SELF, path, MPI_MODE_RDWR);
    fcntls = syncs = 0;
    OK(MPI_File_write_at(fh, 0, data, 1, MPI_CHAR, IGNORE));
    OK(MPI_File_read_at(fh, 0, data, 1, MPI_CHAR, IGNORE));
    CHECK(fcntls == 0 && syncs == 0 && !(fcntl(last_written, F_GETFL) & O_DIRECT));
    OK(MPI_File_close(&fh));
}

static int handled;

static void count_failure(MPI_File *fh, int *code, ...) { handled += MPI_File_get_amode(*fh, &(int){0}) == MPI_SUCCESS; }

static void delayed_failures_reach_the_files_own_handler(void) {
    MPI_Errhandler handler;
    MPI_File_create_errhandler(count_failure, &handler);
    for (int at_close = 0; at_close < 2; at_close++) {
        MPI_File fh = written_by_the_last();
        MPI_File_set_errhandler(fh, handler);
        sync_fails = !at_close && rank == last, close_fails = at_close && rank == last;
        CHECK_CLASS(MPI_File_close(&fh), at_close ? MPI_ERR_NO_SPACE : MPI_ERR_QUOTA);
        CHECK(fh == MPI_FILE_NULL && handled == at_close + 1);
    }
    MPI_Errhandler_free(&handler);
}

static int leased;

static void give_up_lease(int signal) { fcntl(leased, F_SETLEASE, F_UNLCK); }

static void open_waits_for_a_lease_but_not_for_a_fifo(void) {
    leased = open("leased", O_RDONLY | O_CREAT, 0600);
    signal(SIGIO, give_up_lease);
    if (fcntl(leased, F_SETLEASE, F_RDLCK) != 0) perror("this folder has no leases");
    MPI_File fh = open_on(MPI_COMM_SELF, "leased", MPI_MODE_WRONLY);
    OK(MPI_File_close(&fh));
    fh = open_on(MPI_COMM_SELF, "leased", MPI_MODE_WRONLY);
    OK(MPI_File_write(fh, data, 1, MPI_CHAR, IGNORE));
    CHECK_EQ(fcntl(last_written, F_GETFL) & O_NONBLOCK, 0);
    OK(MPI_File_close(&fh));

    CHECK(mkfifo("fifo", 0600) == 0);
    fh = open_on(MPI_COMM_SELF, "fifo", MPI_MODE_RDONLY);
    CHECK_CLASS(MPI_File_read(fh, data, 1, MPI_CHAR, IGNORE), MPI_ERR_IO);
    OK(MPI_File_close(&fh));
}

static void the_end_of_a_session_reports_for_its_open_files(void) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    OK(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session));
    OK(MPI_Group_from_session_pset(session, "mpi://SELF", &group));
    OK(MPI_Comm_create_from_group(group, "file", MPI_INFO_NULL, MPI_ERRORS_RETURN, &comm));
    start_and_free(open_on(comm, "/dev/full", MPI_MODE_WRONLY), sizeof data, 0);
    CHECK_CLASS(MPI_Session_finalize(&session), rank == last ? MPI_ERR_NO_SPACE : MPI_SUCCESS);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    rank = rank_in(MPI_COMM_WORLD), last = size_of(MPI_COMM_WORLD) - 1;
    if (argc > 1) {
        MPI_File full = open_file("/dev/full", MPI_MODE_WRONLY);
        if (strcmp(argv[1], "freed") == 0) start_and_free(full, sizeof data, 0);
        if (strcmp(argv[1], "split") == 0) OK(MPI_File_write_all_begin(full, data, 1, MPI_CHAR));
        if (strcmp(argv[1], "sync") == 0) written_by_the_last(), sync_fails = 1;
        MPI_Finalize();
        return EXIT_SUCCESS;
    }
    for (int together = 0; together < 2; together++) {
        the_failure_of_a_freed_write_reaches_every_rank_once(1, together);
        the_failure_of_a_freed_write_reaches_every_rank_once(sizeof data, together);
    }
    a_failure_that_was_reported_is_not_repeated();
    a_short_write_fails();
    close_syncs_what_was_written_and_nothing_else();
    a_local_file_is_neither_locked_nor_accessed_directly();
    delayed_failures_reach_the_files_own_handler();
    the_end_of_a_session_reports_for_its_open_files();
    if (rank == 0) open_waits_for_a_lease_but_not_for_a_fifo();
    return MPI_Finalize();
}
