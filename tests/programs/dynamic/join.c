/* Two processes that start MPI on their own meet over a socket, and can use it afterwards. */
#include "dynamic.h"

#include <sys/socket.h>
#include <sys/wait.h>

int main(int argc, char **argv) {
    int ends[2], status = 0;
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    int is_child = fork() == 0;
    char ours = 'a' + is_child, theirs;
    MPI_Comm inter;
    MPI_Init(&argc, &argv);
    MPI_Comm_join(ends[is_child], &inter);
    CHECK(write(ends[is_child], &ours, 1) == 1 && read(ends[is_child], &theirs, 1) == 1);
    CHECK_EQ(theirs, 'b' - is_child);
    talk_to_all(inter);
    MPI_Comm_disconnect(&inter);
    MPI_Finalize();
    if (!is_child) wait(&status);
    return status != 0;
}
