/* Long messages from and into memory of MPI_Alloc_mem, while that is freed, reused and grows. */
#include "check.h"

static unsigned char *allocate(int len, int is_heap) {
    unsigned char *memory;
    if (is_heap) return malloc(len);
    MPI_Alloc_mem(len, MPI_INFO_NULL, &memory);
    return memory;
}

static void release(void *memory, int is_heap) { is_heap ? free(memory) : (void)MPI_Free_mem(memory); }

static unsigned char byte(int rank, int round, int at) { return at * 7 + (at >> 12) + round * 3 + rank; }

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm world = MPI_COMM_WORLD;
    int me = rank_in(world), peer = 1 - me, round = 0;
    for (int len = 30001; len < 40 << 20; len = len * 3 + 1) {
        for (int kinds = 0; kinds < 3; kinds++) {
            unsigned char *out = allocate(len + 3, kinds & 1), *in = allocate(2 * len + 2, kinds & 2);
            MPI_Datatype every_other;
            MPI_Type_vector(len, 1, 2, MPI_BYTE, &every_other), MPI_Type_commit(&every_other);
            /* An exchange, one message at a time, and an exchange into scattered bytes. */
            for (int way = 0; way < (len < 1 << 20 ? 3 : 2); way++, round++) {
                int stride = way == 2 ? 2 : 1, count = way == 2 ? 1 : len;
                for (int at = 0; at < len; at++) out[3 + at] = byte(me, round, at);
                in[0] = in[1 + stride * len] = 0x5a;
                if (way != 1) {
                    MPI_Sendrecv(out + 3, len, MPI_BYTE, peer, 0, in + 1, count, way ? every_other : MPI_BYTE, peer, 0,
                                 world, MPI_STATUS_IGNORE);
                }
                for (int sender = 0; way == 1 && sender < 2; sender++) {
                    if (me == sender) MPI_Send(out + 3, len, MPI_BYTE, peer, 0, world);
                    else MPI_Recv(in + 1, len, MPI_BYTE, peer, 0, world, MPI_STATUS_IGNORE);
                }
                for (int at = 0; at < len; at++) CHECK_EQ(in[1 + stride * at], byte(peer, round, at));
                CHECK(in[0] == 0x5a && in[1 + stride * len] == 0x5a);
            }
            MPI_Type_free(&every_other);
            release(out, kinds & 1), release(in, kinds & 2);
        }
    }
    void *freed = allocate(1 << 16, 0);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN), MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
    CHECK_CLASS(MPI_Free_mem((char *)freed + 4096), MPI_ERR_BASE);
    MPI_Free_mem(freed);
    CHECK_CLASS(MPI_Free_mem(freed), MPI_ERR_BASE);
    MPI_Finalize();
    if (me == 0) puts("ok");
}
