/* Preloaded, it makes the file system of regular files look like another.
 *   MOCK_MAGIC    what statfs says, in hexadecimal
 *   MOCK_DIRECT   "refused"
 *   MOCK_LOCKS    "refused", or "local": granted, but seen by nobody
 *   MOCK_HOST     what gethostname says
 *   MOCK_LAYOUT   a file that keeps the Lustre layout of all others, as the first SETSTRIPE gave it
 *   MOCK_WRITES   a file that gets the process, offset and length of each write
 *   MOCK_KILL_AT  the process is killed after this many calls on files, locks included */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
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
    if (getenv("MOCK_WRITES")) {
        FILE *log = fopen(getenv("MOCK_WRITES"), "a");
        fprintf(log, "%d %ld %zu\n", getpid(), (long)at, len);
        fclose(log);
    }
    return counted(syscall(SYS_pwrite64, fd, bytes, len, at));
}

int fsync(int fd) { return counted(syscall(SYS_fsync, fd)); }

int gethostname(char *name, size_t len) {
    struct utsname real;
    uname(&real);
    snprintf(name, len, "%s", getenv("MOCK_HOST") ? getenv("MOCK_HOST") : real.nodename);
    return 0;
}

enum { LAYOUT_BYTES = 32, DELAY_CREATE = O_NOCTTY | O_ASYNC };

int ioctl(int fd, unsigned long request, ...) {
    va_list list;
    va_start(list, request);
    unsigned *layout = va_arg(list, unsigned *);
    va_end(list);
    if (request != _IOW('f', 154, long)) return syscall(SYS_ioctl, fd, request, layout);
    /* The kernel keeps only O_ASYNC of the flags that delay a layout. */
    int is_delayed = syscall(SYS_fcntl, fd, F_GETFL) & DELAY_CREATE;
    if (!is_delayed || access(getenv("MOCK_LAYOUT"), F_OK) == 0) return errno = EEXIST, -1;
    if (layout[0] != 0x0bd10bd0 || layout[6] % 65536) return errno = EINVAL, -1;
    FILE *kept = fopen(getenv("MOCK_LAYOUT"), "w");
    fwrite(layout, 1, LAYOUT_BYTES, kept);
    return fclose(kept);
}

ssize_t fgetxattr(int fd, const char *name, void *room, size_t len) {
    FILE *kept = getenv("MOCK_LAYOUT") && !strcmp(name, "lustre.lov") ? fopen(getenv("MOCK_LAYOUT"), "r") : NULL;
    if (!kept) return errno = ENODATA, -1;
    size_t got = fread(room, 1, len, kept);
    fclose(kept);
    return got;
}
