/* Sends seeded data between all ranks in every way, and checks every byte and status.
 *
 * Usage: suite [SEED [LARGEST_BYTES [ROUNDS]]]
 *
 * All ranks draw the same random numbers, so each knows what the others do. */
#include <stdint.h>

#include "twins.h"

enum { GUARD = 64, GUARD_BYTE = 0xa5, BURST = 24, FLOOD_PER_ROUND = 100, FLOOD_TAGS = 50 };
enum mode { STANDARD, SYNCHRONOUS, BUFFERED, READY, MODES };

static const MPI_Comm world = MPI_COMM_WORLD;
static int rank, ranks, largest, rounds;
static uint64_t state;

static uint64_t mix(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9u;
    x = (x ^ x >> 27) * 0x94d049bb133111ebu;
    return x ^ x >> 31;
}

static int below(int limit) { return (int)(mix(state += 0x9e3779b97f4a7c15u) % (uint64_t)limit); }

/* Each power of two is as likely as the next. */
static int random_size(int limit) {
    int size = below(1 << below(25));
    return size <= limit ? size : size % (limit + 1);
}

/* Memory for one message: `len` bytes between guards, every other 8 bytes if it is scattered. */
struct data {
    unsigned char *block, *base;
    int len, count, scattered;
    size_t span;
    MPI_Datatype type;
};

static struct data make(int len, int scattered) {
    struct data data = {.len = len, .count = len, .type = MPI_BYTE, .span = (size_t)len};
    data.scattered = scattered && len > 0 && len % 8 == 0;
    if (data.scattered) {
        MPI_Type_vector(len / 8, 8, 16, MPI_BYTE, &data.type);
        MPI_Type_commit(&data.type);
        data.count = 1;
        data.span *= 2;
    }
    /* The offset varies the alignment. */
    size_t before = GUARD + (size_t)len % 13, total = before + data.span + GUARD;
    data.block = new_twin(total);
    memset(data.block, GUARD_BYTE, total);
    data.base = data.block + before;
    return data;
}

static void release(struct data *data) {
    if (data->scattered) MPI_Type_free(&data->type);
    free_twin(data->block);
}

static void fill(struct data *data, int len, uint64_t id) {
    for (int at = 0; at < len; at += 8) {
        uint64_t word = mix(id << 32 | (uint64_t)at);
        memcpy(data->base + (at << data->scattered), &word, len - at < 8 ? (size_t)(len - at) : 8);
    }
}

static struct data make_filled(int len, int scattered, uint64_t id) {
    struct data data = make(len, scattered);
    fill(&data, len, id);
    return data;
}

/* The first `len` bytes are those of message `id`, and nothing else was written. */
static void verify(struct data *data, int len, uint64_t id) {
    from_mpi(data->base);
    struct data expected = make(data->len, data->scattered);
    fill(&expected, len, id);
    if (memcmp(data->base - GUARD, expected.base - GUARD, data->span + 2 * GUARD) != 0) {
        fprintf(stderr, "rank %d: message %llu of %d bytes is wrong\n", rank,
                (unsigned long long)id, len);
        exit(EXIT_FAILURE);
    }
    release(&expected);
    release(data);
}

static void check_status(const MPI_Status *status, int source, int tag, int len) {
    int count;
    MPI_Get_count(status, MPI_BYTE, &count);
    CHECK_EQ(status->MPI_SOURCE, source);
    CHECK_EQ(status->MPI_TAG, tag);
    CHECK_EQ(count, len);
}

/* Passes one message round the ring, either after or before its receive is posted. */
static void ring(int len, int expected, int scattered) {
    int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks, tag = below(32768);
    int mode = below(expected ? MODES : READY), blocking = expected && below(2);
    struct data out = make_filled(len, scattered & 1, (uint64_t)(tag * ranks + rank));
    struct data in = make(len + 8 * below(2), scattered & 2);
    MPI_Request send = MPI_REQUEST_NULL, receive;
    MPI_Status status;
    if (expected) {
        MPI_Irecv(to_mpi(in.base), in.count, in.type, previous, tag, world, &receive);
        MPI_Sendrecv(NULL, 0, MPI_BYTE, previous, tag + 1, NULL, 0, MPI_BYTE, next, tag + 1, world,
                     MPI_STATUS_IGNORE);
    }
    typeof(MPI_Send) *sends[MODES] = {MPI_Send, MPI_Ssend, MPI_Bsend, MPI_Rsend};
    typeof(MPI_Isend) *starts[MODES] = {MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Irsend};
    if (blocking) {
        sends[mode](to_mpi(out.base), out.count, out.type, next, tag, world);
    } else {
        starts[mode](to_mpi(out.base), out.count, out.type, next, tag, world, &send);
    }
    if (expected) {
        MPI_Wait(&receive, &status);
    } else {
        MPI_Probe(previous, MPI_ANY_TAG, world, &status);
        check_status(&status, previous, tag, len);
        MPI_Recv(to_mpi(in.base), in.count, in.type, previous, tag, world, &status);
    }
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    check_status(&status, previous, tag, len);
    verify(&in, len, (uint64_t)(tag * ranks + previous));
    release(&out);
}

static void both_ways(int len) {
    if (len > largest) return;
    ring(len, 0, 0);
    ring(len, 1, 0);
    if (len % 8 == 0) ring(len, below(2), 1 + below(3));
}

/* The limits of what travels inline are below 256 bytes. Every other threshold is a power of two,
 * or that less a header. */
static void around_thresholds(void) {
    static const int offsets[] = {-64, -16, -1, 0, 1, 8};
    for (int len = 0; len <= 264; len++) both_ways(len);
    for (int power = 512; power <= largest && power < 1 << 30; power *= 2) {
        /* Few rounds mean a slow network, where only the largest message may take long. */
        if (rounds < 10 && power > 64 << 10) break;
        int first = power > 1 << 20 ? 3 : 0;
        for (int index = first; index < 6; index++) both_ways(power + offsets[index]);
    }
    both_ways(largest);
}

/* Everyone sends a burst to one rank, which takes it with random wildcards and probes. Whatever
 * the pattern, a receive must get the oldest message of its sender that matches. */
static void wildcards(void) {
    int root = below(ranks), total = ranks * BURST;
    struct planned {
        int len, tag, received;
    } plan[total];
    struct data out[BURST];
    MPI_Request sends[BURST];
    for (int id = 0; id < total; id++) {
        plan[id] = (struct planned){random_size(largest / 32), below(4), 0};
        int synchronous = below(4) == 0, scattered = below(2);
        if (id / BURST != rank) continue;
        struct data *data = &out[id % BURST];
        *data = make_filled(plan[id].len, scattered, (uint64_t)id);
        (synchronous ? MPI_Issend : MPI_Isend)(to_mpi(data->base), data->count, data->type, root,
                                               plan[id].tag, world, &sends[id % BURST]);
    }
    for (int left = total; left > 0; left--) {
        int wanted = below(total), any_source = below(2), any_tag = below(2), claim = below(2);
        if (rank != root) continue;
        while (plan[wanted].received) wanted = (wanted + 1) % total;
        int source = any_source ? MPI_ANY_SOURCE : wanted / BURST;
        int tag = any_tag ? MPI_ANY_TAG : plan[wanted].tag;
        struct data in = make(largest / 32, 0);
        MPI_Status status;
        if (claim) {
            MPI_Message message;
            MPI_Mprobe(source, tag, world, &message, MPI_STATUS_IGNORE);
            MPI_Mrecv(to_mpi(in.base), in.count, in.type, &message, &status);
        } else {
            MPI_Recv(to_mpi(in.base), in.count, in.type, source, tag, world, &status);
        }
        int id = (any_source ? status.MPI_SOURCE : source) * BURST;
        while (plan[id].received || (!any_tag && plan[id].tag != tag)) id++;
        plan[id].received = 1;
        check_status(&status, id / BURST, plan[id].tag, plan[id].len);
        verify(&in, plan[id].len, (uint64_t)id);
    }
    MPI_Waitall(BURST, sends, MPI_STATUSES_IGNORE);
    for (int index = 0; index < BURST; index++) release(&out[index]);
    MPI_Barrier(world);
}

/* Many messages wait for their receives, or many receives for their messages, and are matched in
 * the reverse order of their tags. */
static void flood(int expected) {
    int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    int total = rounds * FLOOD_PER_ROUND;
    struct data *out = calloc((size_t)total, sizeof *out), *in = calloc((size_t)total, sizeof *in);
    MPI_Request *requests = calloc(2 * (size_t)total, sizeof *requests);
    CHECK(out && in && requests);
    for (int id = 0; id < total; id++) {
        int len = random_size(largest < 20000 ? largest : 20000);
        out[id] = make_filled(len, 0, (uint64_t)(id * ranks + rank));
        in[id] = make(len, 0);
    }
    for (int phase = 0; phase < 2; phase++) {
        if (phase == expected) {
            for (int id = 0; id < total; id++)
                MPI_Isend(to_mpi(out[id].base), out[id].len, MPI_BYTE, next, id % FLOOD_TAGS, world,
                          &requests[id]);
        } else {
            for (int tag = FLOOD_TAGS - 1; tag >= 0; tag--)
                for (int id = tag; id < total; id += FLOOD_TAGS)
                    MPI_Irecv(to_mpi(in[id].base), in[id].len, MPI_BYTE, id % 3 ? previous : MPI_ANY_SOURCE,
                              tag, world, &requests[total + id]);
        }
        MPI_Barrier(world);
    }
    MPI_Waitall(2 * total, requests, MPI_STATUSES_IGNORE);
    for (int id = 0; id < total; id++) {
        verify(&in[id], in[id].len, (uint64_t)(id * ranks + previous));
        release(&out[id]);
    }
    free(out), free(in), free(requests);
    MPI_Barrier(world);
}

/* A receive that is too short fails, writes nothing past its end, and leaves the link usable. */
static void truncation(void) {
    int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    int room = random_size(largest / 2), len = room + 1 + random_size(largest / 2);
    struct data out = make_filled(len, below(2), 7), in = make(room, below(2));
    MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
    CHECK_CLASS(MPI_Sendrecv(to_mpi(out.base), out.count, out.type, next, 0, to_mpi(in.base), in.count, in.type,
                             previous, 0, world, MPI_STATUS_IGNORE),
                MPI_ERR_TRUNCATE);
    MPI_Comm_set_errhandler(world, MPI_ERRORS_ARE_FATAL);
    verify(&in, room, 7);
    release(&out);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    rank = rank_in(world), ranks = size_of(world);
    state = argc > 1 ? strtoull(argv[1], NULL, 10) : 1;
    largest = argc > 2 ? atoi(argv[2]) : (9 << 20) + 3;
    rounds = argc > 3 ? atoi(argv[3]) : 30;
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    around_thresholds();
    MPI_Barrier(world);
    for (int round = 0; round < rounds; round++) {
        int len = random_size(largest), expected = below(2);
        ring(len, expected, below(4));
        truncation();
        MPI_Barrier(world);
        if (round % 4 == 0) wildcards();
    }
    flood(0);
    flood(1);
    if (rank == 0) puts("ok");
    return MPI_Finalize();
}
