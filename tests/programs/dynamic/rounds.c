/* Every rank spawns and disconnects again and again; nothing may grow. usage: rounds ROUNDS */
#include "dynamic.h"

#include <dirent.h>

enum { WARM_UP = 50, SPARE_DESCRIPTORS = 8, SPARE_KIB = 512 };

typedef struct {
    long descriptors, threads, kib;
} Usage;

static long entries(pid_t process, const char *folder) {
    char path[64];
    long count = 0;
    snprintf(path, sizeof path, "/proc/%d/%s", process, folder);
    DIR *listing = opendir(path);
    CHECK(listing);
    while (readdir(listing)) count++;
    closedir(listing);
    return count;
}

static Usage usage_of(pid_t process) {
    char path[64];
    long pages;
    snprintf(path, sizeof path, "/proc/%d/statm", process);
    FILE *file = fopen(path, "r");
    CHECK(file && fscanf(file, "%*d %ld", &pages) == 1);
    fclose(file);
    return (Usage){entries(process, "fd"), entries(process, "task"), pages * (getpagesize() / 1024)};
}

/* The last children may still be on their way out, so this waits for them. */
static void check_flat(pid_t process, Usage before) {
    for (int tries = 0;; tries++) {
        Usage after = usage_of(process);
        if (after.descriptors <= before.descriptors + SPARE_DESCRIPTORS &&
            after.threads <= before.threads && after.kib <= before.kib + SPARE_KIB)
            return;
        if (tries == 1000)
            fprintf(stderr, "descriptors %ld to %ld, threads %ld to %ld, KiB %ld to %ld\n", before.descriptors,
                    after.descriptors, before.threads, after.threads, before.kib, after.kib);
        CHECK(tries < 1000);
        usleep(10000);
    }
}

static void spawn_rounds(char *program, int rounds) {
    while (rounds-- > 0) {
        MPI_Comm child;
        MPI_Comm_spawn(program, MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &child, MPI_ERRCODES_IGNORE);
        CHECK_EQ(sum_over(child, 1), 2);
        MPI_Comm_disconnect(&child);
    }
}

int main(int argc, char **argv) {
    MPI_Comm parent;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_parent(&parent);
    int rounds = argc > 1 ? atoi(argv[1]) : 0;
    if (parent != MPI_COMM_NULL) {
        CHECK_EQ(sum_over(parent, 2), 1);
        MPI_Comm_disconnect(&parent);
        MPI_Comm_get_parent(&parent);
        CHECK(parent == MPI_COMM_NULL);
    } else if (rounds <= WARM_UP) {
        spawn_rounds(argv[0], rounds);
    } else {
        spawn_rounds(argv[0], WARM_UP);
        Usage own = usage_of(getpid()), launcher = usage_of(getppid());
        spawn_rounds(argv[0], rounds - WARM_UP);
        check_flat(getpid(), own);
        check_flat(getppid(), launcher);
    }
    return MPI_Finalize();
}
