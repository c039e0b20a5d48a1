/* Calls sentinels.F90 where that is in the program, or in a library that it is linked with. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>

void check(int round, int has_own_blocks), finish(void);

static int loader_locks;

int dl_iterate_phdr(void *visit, void *data) {
    loader_locks++;
    return ((int (*)(void *, void *))dlsym(RTLD_NEXT, "dl_iterate_phdr"))(visit, data);
}

int main(int argc, char **argv) {
    check(0, argc > 1);
    int at_first = loader_locks;
    check(1, argc > 1);
    if (!at_first || loader_locks > at_first)
        return fprintf(stderr, "the loader was asked %d times, then %d\n", at_first, loader_locks);
    finish();
}
