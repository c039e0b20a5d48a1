/* Prints its rank, the number of its host, and its processors: "3 1:0-1,8". */
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(void) {
    char name[256] = "";
    gethostname(name, sizeof name - 1);
    const char *host = getenv("SLURMD_NODENAME") ? getenv("SLURMD_NODENAME") : name;
    const char *rank = getenv("OMPI_COMM_WORLD_RANK") ? getenv("OMPI_COMM_WORLD_RANK") : getenv("PMI_RANK");
    cpu_set_t set;
    if (!rank || sched_getaffinity(0, sizeof set, &set)) return 1;
    printf("%s %s", rank, host + strlen("node"));
    for (int first = 0, last, mark = ':'; first < CPU_SETSIZE; first = last + 1) {
        last = first;
        if (!CPU_ISSET(first, &set)) continue;
        while (last + 1 < CPU_SETSIZE && CPU_ISSET(last + 1, &set)) last++;
        printf(first == last ? "%c%d" : "%c%d-%d", mark, first, last);
        mark = ',';
    }
    puts("");
}
