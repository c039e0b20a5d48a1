/* usage: obstacle lease FILE       Whoever opens or runs FILE waits, as for a slow file server, until
 *                                  this process is killed. It prints "held", and then "awaited".
 *        obstacle nonblocking COMMAND...       Runs it with standard streams that do not block. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>

#include "check.h"

int main(int argc, char **argv) {
    CHECK(argc > 2);
    if (strcmp(argv[1], "nonblocking") == 0) {
        for (int fd = 0; fd < 3; fd++) CHECK(fcntl(fd, F_SETFL, O_NONBLOCK) == 0);
        return execvp(argv[2], argv + 2);
    }
    sigset_t broken;
    sigemptyset(&broken);
    sigaddset(&broken, SIGIO);
    sigprocmask(SIG_BLOCK, &broken, NULL);
    CHECK(fcntl(open(argv[2], O_RDONLY), F_SETLEASE, F_WRLCK) == 0);
    dprintf(1, "held\n");
    while (sigwaitinfo(&broken, NULL) < 0) {}
    dprintf(1, "awaited\n");
    sleep(300);
}
