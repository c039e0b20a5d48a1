/* Makes a program load Ferrule even where its RPATH names another MPI.
 *
 * RPATH comes before LD_LIBRARY_PATH, and LD_PRELOAD would have to know the program's ABI. So this
 * is an auditor (rtld-audit(7)): the loader asks it about each library that it looks for, and it
 * answers with the file of that name beside itself, if the library is an MPI's. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

unsigned la_version(unsigned version) { return version < LAV_CURRENT ? version : LAV_CURRENT; }

char *la_objsearch(const char *wanted, uintptr_t *cookie, unsigned step) {
    static char ours[PATH_MAX]; /* The loader holds its lock, and copies the answer. */
    const char *name = basename(wanted);
    Dl_info self;
    (void)cookie;
    /* A name without a version says nothing about the ABI. */
    if (step != LA_SER_ORIG || strncmp(name, "libmpi", 6) != 0 || !strstr(name, ".so.") ||
        !dladdr(ours, &self))
        return (char *)wanted;
    int folder = (int)(basename(self.dli_fname) - self.dli_fname);
    int length = snprintf(ours, sizeof ours, "%.*s%s", folder, self.dli_fname, name);
    return length < PATH_MAX && access(ours, R_OK) == 0 ? ours : (char *)wanted;
}
