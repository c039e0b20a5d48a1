/* Helpers shared by the scenario programs. */
#ifndef SCENARIO_H
#define SCENARIO_H

#include "../programs/check.h"

/* Asks the kernel, not the MPI under test. */
static inline char *this_host(void) {
    static char name[256];
    CHECK(gethostname(name, sizeof name - 1) == 0);
    return name;
}

/* The runner counts these lines: one for each rank that got through MPI_Finalize. */
static inline int finish(void) {
    MPI_Finalize();
    printf("finished on %s\n", this_host());
    return EXIT_SUCCESS;
}

#endif
