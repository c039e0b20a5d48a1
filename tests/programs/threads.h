/* What the library's own threads do. */
#include <glob.h>

#include "check.h"

/* How often this process's other threads have gone to sleep. */
static inline long sleeps(size_t *threads) {
    char own[64], line[256];
    long total = 0, count;
    glob_t found;
    snprintf(own, sizeof own, "/proc/self/task/%d/status", getpid());
    CHECK(glob("/proc/self/task/*/status", 0, NULL, &found) == 0);
    for (size_t at = 0; at < found.gl_pathc; at++) {
        if (strcmp(found.gl_pathv[at], own) == 0) continue;
        FILE *status = fopen(found.gl_pathv[at], "r");
        CHECK(status);
        while (fgets(line, sizeof line, status))
            if (sscanf(line, "voluntary_ctxt_switches: %ld", &count) == 1) total += count;
        fclose(status);
    }
    *threads = found.gl_pathc;
    globfree(&found);
    return total;
}
