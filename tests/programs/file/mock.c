/* Preloaded, it makes the file system of regular files look like another.
 *   MOCK_MAGIC    what statfs says, in hexadecimal
 *   MOCK_DIRECT   "refused"
 *   MOCK_LOCKS    "refused", or "local": granted, but seen by nobody
 *   MOCK_KILL_AT  the process is killed after this many calls on files, locks included */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

static int is(const char *name, const char *value) { return getenv(name) && strcmp(getenv(name), value) == 0; }

/* A memory file has no name. */
static int is_mocked(int fd) {
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_nlink > 0;
}

static long counted(long result) {
    static int calls;
    if (getenv("MOCK_KILL_AT") && ++calls == atoi(getenv("MOCK_KILL_AT"))) raise(SIGKILL);
    return result;
}

int fstatfs64(int fd, struct statfs64 *out) {
    int result = syscall(SYS_fstatfs, fd, out);
    if (getenv("MOCK_MAGIC") && is_mocked(fd)) out->f_type = strtoul(getenv("MOCK_MAGIC"), NULL, 16);
    return counted(result);
}

int fcntl(int fd, int command, ...) {
    va_list list;
    va_start(list, command);
    long argument = va_arg(list, long);
    va_end(list);
    if (command == F_SETFL && argument & O_DIRECT && is("MOCK_DIRECT", "refused")) return errno = EINVAL, -1;
    if (command != F_OFD_GETLK && command != F_OFD_SETLK && command != F_OFD_SETLKW)
        return syscall(SYS_fcntl, fd, command, argument);
    if (is("MOCK_LOCKS", "refused") && is_mocked(fd)) return errno = ENOSYS, -1;
    if (is("MOCK_LOCKS", "local") && is_mocked(fd)) {
        if (command == F_OFD_GETLK) ((struct flock *)argument)->l_type = F_UNLCK;
        return 0;
    }
    return counted(syscall(SYS_fcntl, fd, command, argument));
}

ssize_t pwrite64(int fd, const void *bytes, size_t len, off64_t at) {
    return counted(syscall(SYS_pwrite64, fd, bytes, len, at));
}

int fsync(int fd) { return counted(syscall(SYS_fsync, fd)); }
