/* How ranks tell who they are, and wait for each other, outside MPI. */
#include "check.h"

static inline int launcher_rank(void) {
    const char *names[] = {"PMI_RANK", "PMIX_RANK", "SLURM_PROCID"};
    for (int i = 0; i < 3; i++)
        if (getenv(names[i])) return atoi(getenv(names[i]));
    return 0;
}

static inline void raise_flag(const char *name) { fclose(fopen(name, "w")); }

static inline void await_flag(const char *name) {
    while (access(name, F_OK)) usleep(5000);
}
