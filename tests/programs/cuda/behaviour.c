/* What is particular to GPU memory, on two or more ranks. It runs on a real driver too, without the
 * checks that need the simulated one's help. */
#include <mpi-ext.h>
#include <pthread.h>

#include "twins.h"

enum { SHORT = 8, LONG = 3 << 20, THREADS = 3 };

static const MPI_Comm world = MPI_COMM_WORLD;
static int rank, ranks, next, previous, is_simulated;

#define SIMULATED(name) ((long (*)(void))driver_function("simulated_" #name))()

static char *host_bytes(size_t size, int seed) {
    char *bytes = malloc(size);
    for (size_t at = 0; at < size; at++) bytes[at] = (at + seed) * 2654435761u >> 13;
    return bytes;
}

/* It does not wait for the copy, as programs do not. */
static char *filled(size_t size, int seed) {
    char *host = host_bytes(size, seed), *device = allocate_in(ON_DEVICE, size);
    CUDA(cuMemcpy, device, host, size);
    free(host);
    return device;
}

static int holds(const char *device, size_t size, int seed) {
    char *expected = host_bytes(size, seed), *found = malloc(size);
    copy_and_wait(found, device, size);
    int is_same = memcmp(expected, found, size) == 0;
    return free(expected), free(found), is_same;
}

/* Passes new allocations round the ring, in the current context. */
static void pass(size_t size, int tag, int seed) {
    char *out = filled(size, seed + rank), *in = allocate_in(ON_DEVICE, size);
    MPI_Sendrecv(out, size, MPI_BYTE, next, tag, in, size, MPI_BYTE, previous, tag, world, MPI_STATUS_IGNORE);
    CHECK(holds(in, size, seed + previous));
    CUDA(cuMemFree_v2, out);
    CUDA(cuMemFree_v2, in);
}

static void questions_do_not_start_cuda(void) {
    char kinds[256];
    int flag, value = rank;
    MPI_Info info;
    CHECK(MPIX_CUDA_AWARE_SUPPORT && MPIX_Query_cuda_support());
    MPIX_GPU_query_support(MPIX_GPU_SUPPORT_CUDA, &flag);
    CHECK(flag);
    MPIX_GPU_query_support(MPIX_GPU_SUPPORT_HIP, &flag);
    CHECK(!flag);
    MPI_Comm_get_info(world, &info);
    MPI_Info_get_string(info, "mpi_memory_alloc_kinds", &(int){sizeof kinds}, kinds, &flag);
    CHECK(flag && strstr(kinds, "mpi,system,cuda") && strstr(kinds, "cuda:managed"));
    MPI_Info_free(&info);
    MPI_Sendrecv_replace(&value, 1, MPI_INT, next, 0, previous, 0, world, MPI_STATUS_IGNORE);
    CHECK_EQ(value, previous);
    enum { NOT_INITIALIZED = 3 };
    CHECK_EQ(((int (*)(int *))driver_function("cuDeviceGetCount"))(&flag), NOT_INITIALIZED);
}

static void a_host_buffer_costs_one_query(void) {
    static char out[LONG], in[LONG];
    long before = SIMULATED(queries);
    MPI_Sendrecv(out, LONG, MPI_BYTE, next, 0, in, LONG, MPI_BYTE, previous, 0, world, MPI_STATUS_IGNORE);
    MPI_Allreduce(out, in, LONG, MPI_BYTE, MPI_BOR, world);
    CHECK_EQ(SIMULATED(queries) - before, 4);
}

/* The driver gives the same addresses again. The neighbour lets go although it makes no MPI call. */
static void freed_memory_is_forgotten(void) {
    for (int round = 0; round < 20; round++) pass(round % 3 ? LONG : SHORT, 0, round);
    for (int waited = 0; is_simulated && SIMULATED(imports) > 0; waited++) {
        CHECK(waited < 60000);
        usleep(1000);
    }
}

static void *pass_in_own_context(void *number) {
    void *context;
    CUDA(cuCtxCreate_v2, &context, 0, gpu);
    for (int round = 0; round < 4; round++) pass(round % 2 ? LONG : SHORT, (intptr_t)number, round);
    return context;
}

static void any_thread_and_context(void) {
    pthread_t threads[THREADS];
    void *contexts[THREADS];
    for (intptr_t at = 0; at < THREADS; at++) pthread_create(&threads[at], NULL, pass_in_own_context, (void *)at);
    for (int at = 0; at < THREADS; at++) pthread_join(threads[at], &contexts[at]);
    MPI_Barrier(world);
    for (int at = 0; at < THREADS; at++) CUDA(cuCtxDestroy_v2, contexts[at]);
}

static void a_reset_of_the_device(void) {
    pass(LONG, 0, 1);
    MPI_Barrier(world);
    leave_gpu();
    CUDA(cuDevicePrimaryCtxReset_v2, gpu);
    gpu_context = NULL;
    enter_gpu();
    pass(LONG, 0, 2), pass(SHORT, 0, 3);
}

/* One datatype reaches into two allocations. */
static void addresses_from_the_bottom(void) {
    char *out[2] = {filled(LONG, rank), filled(LONG, 9)}, *in = allocate_in(ON_DEVICE, 2 * LONG);
    MPI_Datatype both;
    CUDA(cuStreamSynchronize, 0);
    MPI_Type_create_hindexed_block(2, LONG, (MPI_Aint[]){(MPI_Aint)out[0], (MPI_Aint)out[1]}, MPI_BYTE, &both);
    MPI_Type_commit(&both);
    MPI_Sendrecv(MPI_BOTTOM, 1, both, next, 0, in, 2 * LONG, MPI_BYTE, previous, 0, world, MPI_STATUS_IGNORE);
    CHECK(holds(in, LONG, previous) && holds(in + LONG, LONG, 9));
    MPI_Type_free(&both);
}

static void other_kinds_of_send(void) {
    enum { PARTITIONS = 4 };
    char *out = filled(LONG, rank), *in = filled(LONG, -1);
    MPI_Request requests[2];
    MPI_Psend_init(out, PARTITIONS, LONG / PARTITIONS, MPI_BYTE, next, 0, world, MPI_INFO_NULL, &requests[0]);
    MPI_Precv_init(in, PARTITIONS, LONG / PARTITIONS, MPI_BYTE, previous, 0, world, MPI_INFO_NULL, &requests[1]);
    MPI_Startall(2, requests);
    MPI_Pready_range(0, PARTITIONS - 1, requests[0]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK(holds(in, LONG, previous));
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
    MPI_Sendrecv_replace(in, LONG, MPI_BYTE, previous, 0, next, 0, world, MPI_STATUS_IGNORE);
    CHECK(holds(in, LONG, rank));
}

/* The value, the operands and the results are all on GPUs. */
static void atomics(void) {
    enum { COUNTER, ONE, OLD, EXPECTED, NEW, SWAPPED, VALUES };
    int64_t host[VALUES] = {[ONE] = 1, [EXPECTED] = ranks, [NEW] = -5};
    int64_t *device = (int64_t *)allocate_in(ON_DEVICE, sizeof host);
    MPI_Win win;
    copy_and_wait(device, host, sizeof host);
    MPI_Win_create(device, sizeof *host, sizeof *host, MPI_INFO_NULL, world, &win);
    MPI_Win_fence(0, win);
    MPI_Fetch_and_op(&device[ONE], &device[OLD], MPI_INT64_T, 0, 0, MPI_SUM, win);
    MPI_Win_fence(0, win);
    MPI_Compare_and_swap(&device[NEW], &device[EXPECTED], &device[SWAPPED], MPI_INT64_T, 0, 0, win);
    MPI_Win_fence(0, win);
    MPI_Win_free(&win);
    copy_and_wait(host, device, sizeof host);
    CHECK_EQ(sum_over(world, host[OLD]), ranks * (ranks - 1) / 2);
    CHECK_EQ(sum_over(world, host[SWAPPED] == ranks), 1);
    CHECK_EQ(host[COUNTER], rank == 0 ? -5 : 0);
}

/* A sum that rounds has the same bits on the host, on GPUs, and on a mix of the two. */
static void same_bits(int count) {
    size_t size = count * sizeof(float);
    float *terms = malloc(size), *expected = malloc(size), *found = malloc(size);
    char *in = allocate_in(ON_DEVICE, size), *out = allocate_in(ON_DEVICE, size);
    for (int at = 0; at < count; at++) terms[at] = 1.0f / (1 + (at * 7 + rank * 13) % 1009);
    copy_and_wait(in, terms, size);
    MPI_Allreduce(terms, expected, count, MPI_FLOAT, MPI_SUM, world);
    for (int is_mixed = 0; is_mixed < 2; is_mixed++) {
        long launches = is_simulated ? SIMULATED(launches) : -1;
        int is_on_host = is_mixed && rank == 0;
        MPI_Allreduce(is_on_host ? (void *)terms : in, is_on_host ? (void *)found : out, count, MPI_FLOAT, MPI_SUM, world);
        if (!is_on_host) copy_and_wait(found, out, size);
        CHECK(memcmp(found, expected, size) == 0);
        CHECK(!is_simulated || is_mixed || count < 100000 || SIMULATED(launches) > launches);
    }
}

static void check_message(int code, const char *words) {
    char text[MPI_MAX_ERROR_STRING];
    MPI_Error_string(code, text, &(int){0});
    if (class_of(code) == MPI_ERR_OTHER && strstr(text, words)) return;
    fprintf(stderr, "rank %d: \"%s\" lacks \"%s\"\n", rank, text, words);
    exit(EXIT_FAILURE);
}

/* Each failure reaches the call that it belongs to, and no wrong byte is reported as received. */
static void errors(void) {
    enum { ILLEGAL_ADDRESS = 700 };
    void (*fail)(const char *, int) = driver_function("simulated_fail");
    char *device = filled(LONG, 0), *host = host_bytes(LONG, 0), words[64];
    snprintf(words, sizeof words, "on GPU %d of rank %d on", gpu, rank);
    MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
    if (rank == 0) {
        fail("cuMemcpyAsync", ILLEGAL_ADDRESS);
        check_message(MPI_Send(device, SHORT, MPI_BYTE, 1, 1, world), "cuMemcpyAsync failed with CUDA_ERROR_ILLEGAL_ADDRESS");
        check_message(MPI_Send(device, LONG, MPI_BYTE, 1, 2, world), words);
        check_message(MPI_Recv(device, SHORT, MPI_BYTE, 1, 0, world, MPI_STATUS_IGNORE), words);
        check_message(MPI_Recv(device, LONG, MPI_BYTE, 1, 0, world, MPI_STATUS_IGNORE), words);
        check_message(MPI_Pack(device, SHORT, MPI_BYTE, host, LONG, &(int){0}, world), words);
        MPI_File file;
        MPI_Offset size;
        MPI_File_open(MPI_COMM_SELF, "file", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
        check_message(MPI_File_write(file, device, LONG, MPI_BYTE, MPI_STATUS_IGNORE), words);
        MPI_File_get_size(file, &size), CHECK_EQ(size, 0);
        MPI_File_close(&file);
    } else if (rank == 1) {
        check_message(MPI_Recv(host, LONG, MPI_BYTE, 0, MPI_ANY_TAG, world, MPI_STATUS_IGNORE), "could not read");
        CHECK_EQ(MPI_Send(host, SHORT, MPI_BYTE, 0, 0, world), MPI_SUCCESS);
        CHECK_EQ(MPI_Send(host, LONG, MPI_BYTE, 0, 0, world), MPI_SUCCESS);
    }
    int code = MPI_Bcast(device, SHORT, MPI_BYTE, 1, world);
    rank == 0 ? check_message(code, words) : CHECK_EQ(code, MPI_SUCCESS);
    fail("", 0);
    MPI_Comm_set_errhandler(world, MPI_ERRORS_ARE_FATAL);
    pass(LONG, 0, 0);
}

static void no_other_gpu_has_a_context(void) {
    int count, is_active;
    CUDA(cuDeviceGetCount, &count);
    for (int other = 0; other < count; other++) {
        CUDA(cuDevicePrimaryCtxGetState, other, &(unsigned){0}, &is_active);
        CHECK_EQ(is_active, other == gpu);
    }
}

int main(int argc, char **argv) {
    CHECK(MPIX_Query_cuda_support());
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &(int){0});
    rank = rank_in(world), ranks = size_of(world);
    next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    is_simulated = driver_function("simulated_fail") != NULL;
    questions_do_not_start_cuda();
    enter_gpu();
    if (is_simulated) a_host_buffer_costs_one_query();
    freed_memory_is_forgotten();
    any_thread_and_context();
    a_reset_of_the_device();
    addresses_from_the_bottom();
    other_kinds_of_send();
    atomics();
    same_bits(3), same_bits(1001), same_bits(300007);
    if (is_simulated) errors();
    no_other_gpu_has_a_context();
    if (rank == 0) puts("ok");
    return MPI_Finalize();
}
