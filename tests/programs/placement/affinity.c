/* Preloaded, it gives a launcher 16 processors to bind to, whatever the machine has. Each process's
 * set is a file in $AFFINITY_DIR, named after its host and process id. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PROCESSORS = 16 };

static int open_set(pid_t pid, int flags) {
    char host[256] = "", path[4096];
    gethostname(host, sizeof host - 1);
    snprintf(path, sizeof path, "%s/%s.%d", getenv("AFFINITY_DIR"), host, pid ? pid : getpid());
    return open(path, flags | O_CLOEXEC, 0600);
}

int sched_setaffinity(pid_t pid, size_t size, const cpu_set_t *set) {
    int file = open_set(pid, O_WRONLY | O_CREAT | O_TRUNC);
    ssize_t written = write(file, set, size < PROCESSORS / 8 ? size : PROCESSORS / 8);
    close(file);
    return written < 0 ? -1 : 0;
}

int sched_getaffinity(pid_t pid, size_t size, cpu_set_t *set) {
    memset(set, 0, size);
    int file = open_set(pid, O_RDONLY);
    if (read(file, set, PROCESSORS / 8) <= 0) memset(set, 0xff, PROCESSORS / 8);
    close(file);
    return 0;
}

long sysconf(int name) {
    extern long __sysconf(int);
    return name == _SC_NPROCESSORS_CONF || name == _SC_NPROCESSORS_ONLN ? PROCESSORS : __sysconf(name);
}
