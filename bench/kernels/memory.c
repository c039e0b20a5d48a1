/* The buffers that kernels pass to MPI, in the host's memory or in a GPU's. The CUDA driver is
 * opened at run time, so no toolkit is needed. */
#include "kernel.h"
#include <dlfcn.h>

/* Null while buffers are on the host. */
static void *driver;

/* The driver's functions all return 0 on success. `types` are those of the parameters. */
#define CUDA(function, types, ...) CHECK(((int(*) types)dlsym(driver, #function))(__VA_ARGS__) == 0)

static int local_rank(void) {
    const char *names[] = {"OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"};
    for (size_t at = 0; at < sizeof names / sizeof *names; at++)
        if (getenv(names[at])) return atoi(getenv(names[at]));
    return 0;
}

void use_gpu(void) {
    int count, device;
    void *context;
    if (!(driver = dlopen("libcuda.so.1", RTLD_NOW))) {
        fprintf(stderr, "this case needs NVIDIA's driver: %s\n", dlerror());
        exit(EXIT_FAILURE);
    }
    CUDA(cuInit, (unsigned), 0);
    CUDA(cuDeviceGetCount, (int *), &count);
    CUDA(cuDeviceGet, (int *, int), &device, local_rank() % count);
    CUDA(cuDevicePrimaryCtxRetain, (void **, int), &context, device);
    CUDA(cuCtxSetCurrent, (void *), context);
}

static void copy_and_wait(void *to, const void *from, size_t size) {
    CUDA(cuMemcpy, (void *, const void *, size_t), to, from, size);
    CUDA(cuStreamSynchronize, (void *), NULL);
}

void *host_view(void *buffer, size_t size) {
    if (!driver) return buffer;
    void *view = malloc(size + 1);
    CHECK(view != NULL);
    copy_and_wait(view, buffer, size);
    return view;
}

void end_view(void *view, void *buffer, size_t changed) {
    if (!driver) return;
    copy_and_wait(buffer, view, changed);
    free(view);
}

typedef struct {
    unsigned char *bytes;
    size_t size;
} Room;

static unsigned char *at_least(Room *room, size_t size) {
    if (size < room->size) return room->bytes;
    room->size = size + 1;
    if (driver) {
        if (room->bytes) CUDA(cuMemFree_v2, (void *), room->bytes);
        CUDA(cuMemAlloc_v2, (unsigned char **, size_t), &room->bytes, room->size);
    } else {
        free(room->bytes);
        CHECK((room->bytes = malloc(room->size)) != NULL);
        memset(room->bytes, 0, room->size);
    }
    return room->bytes;
}

unsigned char *outgoing(size_t size) {
    static Room room;
    return at_least(&room, size);
}

unsigned char *incoming(size_t size) {
    static Room room;
    return at_least(&room, size);
}

static unsigned char pattern(size_t index, unsigned seed) {
    return (unsigned char)(((uint32_t)index * 2654435761u >> 24) + seed);
}

void fill(unsigned char *buffer, size_t size, unsigned seed) {
    unsigned char *bytes = host_view(buffer, size);
    for (size_t index = 0; index < size; index++) bytes[index] = pattern(index, seed);
    end_view(bytes, buffer, size);
}

int holds(unsigned char *buffer, size_t size, unsigned seed) {
    unsigned char *bytes = host_view(buffer, size), difference = 0;
    for (size_t index = 0; index < size; index++) difference |= bytes[index] ^ pattern(index, seed);
    end_view(bytes, buffer, 0);
    return difference == 0;
}
