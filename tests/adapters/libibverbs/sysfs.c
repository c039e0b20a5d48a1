/* Preloaded, the library shows ADAPTER_FOLDER/sys/class/infiniband in place of the kernel's. */
#include "fabric.h"
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>

static const char *redirect(const char *path, char room[PATH_MAX]) {
    static const char devices[] = "/sys/class/infiniband";
    if (strncmp(path, devices, strlen(devices))) return path;
    snprintf(room, PATH_MAX, "%s%s", getenv("ADAPTER_FOLDER"), path);
    return room;
}

DIR *opendir(const char *path) {
    DIR *(*real)(const char *) = dlsym(RTLD_NEXT, "opendir");
    return real(redirect(path, (char[PATH_MAX]){0}));
}

int open64(const char *path, int flags, ...) {
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return openat(AT_FDCWD, redirect(path, (char[PATH_MAX]){0}), flags, mode);
}
