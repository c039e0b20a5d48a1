/* One message of more than 4 GiB. Both buffers map the same few pages over and over, all but
 * their last piece, so the job needs little memory. */
#define _GNU_SOURCE
#include <sys/mman.h>

#include "check.h"

/* The piece divides no power of two, so an offset that wraps at 32 bits reads the wrong bytes. */
enum { PIECE = 3 << 20, PIECES = 1367 };

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Count len = (MPI_Count)PIECE * PIECES, count;
    int access = PROT_READ | PROT_WRITE, file = memfd_create("piece", 0);
    unsigned char *data = mmap(NULL, len, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(data != MAP_FAILED && file >= 0 && ftruncate(file, PIECE) == 0);
    unsigned char *last = data + len - PIECE;
    for (unsigned char *at = data; at < last; at += PIECE)
        CHECK(mmap(at, PIECE, access, MAP_SHARED | MAP_FIXED | MAP_POPULATE, file, 0) == at);

    if (rank_in(MPI_COMM_WORLD) == 0) {
        for (int at = 0; at < PIECE; at++) data[at] = at % 251, last[at] = at % 241;
        MPI_Send_c(data, len, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    } else {
        MPI_Status status;
        int narrow;
        MPI_Recv_c(data, len, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &status);
        MPI_Get_count_c(&status, MPI_BYTE, &count);
        MPI_Get_count(&status, MPI_BYTE, &narrow);
        CHECK(count == len && narrow == MPI_UNDEFINED);
        for (int at = 0; at < PIECE; at++) CHECK(data[at] == at % 251 && last[at] == at % 241);
        puts("ok");
    }
    return MPI_Finalize();
}
