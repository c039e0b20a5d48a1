/* Buffers that the program uses on the host, and that MPI gets in another kind of memory.
 *
 * TEST_MEMORY lists kinds that take turns: host, device, pool, virtual, managed and pinned. Without it
 * a twin is plain memory. CUDA starts with the first twin, and no context is left current. */
#ifndef TWINS_H
#define TWINS_H

#include <dlfcn.h>
#include <stdint.h>

#include "check.h"

enum memory { ON_HOST, ON_DEVICE, IN_POOL, IN_VIRTUAL, IN_MANAGED, IN_PINNED, MEMORIES };
enum { GRANULE = 2 << 20 };

static inline void *driver_function(const char *name) {
    static void *driver;
    CHECK(driver || (driver = dlopen("libcuda.so.1", RTLD_NOW)));
    return dlsym(driver, name);
}

/* All of the driver's arguments that tests pass fit an integer register. */
#define CUDA(function, ...) CUDA_6(function, __VA_ARGS__, 0, 0, 0, 0, 0)
#define CUDA_6(function, a, b, c, d, e, ...)                                                      \
    CHECK_EQ(((int (*)(intptr_t, intptr_t, intptr_t, intptr_t, intptr_t))driver_function(#function))( \
                 (intptr_t)(a), (intptr_t)(b), (intptr_t)(c), (intptr_t)(d), (intptr_t)(e)), 0)

static int gpu;
static void *gpu_context;

static inline int launchers_rank(void) { return getenv("MPI_LOCALRANKID") ? atoi(getenv("MPI_LOCALRANKID")) : 0; }

static inline void enter_gpu(void) {
    if (!gpu_context) {
        int count;
        CUDA(cuInit, 0);
        CUDA(cuDeviceGetCount, &count);
        CUDA(cuDevicePrimaryCtxRetain, &gpu_context, gpu = launchers_rank() % count);
    }
    CUDA(cuCtxPushCurrent_v2, gpu_context);
}

static inline void leave_gpu(void) { CUDA(cuCtxPopCurrent_v2, &(void *){0}); }

static inline size_t whole_granules(size_t size) { return (size + GRANULE - 1) / GRANULE * GRANULE; }

/* A range that is made of several allocations, as PyTorch's expandable segments are. */
static inline char *allocate_virtual(size_t size) {
    struct { int type, handles, location, device; void *rest[2]; } properties = {1, 0, 1, gpu, {0}};
    int access[] = {1, gpu, 3};
    char *start;
    CUDA(cuMemAddressReserve, &start, size, 0, 0, 0);
    for (size_t offset = 0, handle = 0; offset < size; offset += GRANULE) {
        CUDA(cuMemCreate, &handle, GRANULE, &properties, 0);
        CUDA(cuMemMap, start + offset, GRANULE, 0, handle, 0);
        CUDA(cuMemRelease, handle);
    }
    CUDA(cuMemSetAccess, start, size, access, 1);
    return start;
}

/* These three need a current context. */
static inline char *allocate_in(enum memory kind, size_t size) {
    char *start = NULL;
    if (kind == ON_DEVICE) CUDA(cuMemAlloc_v2, &start, size);
    if (kind == IN_POOL) CUDA(cuMemAllocAsync, &start, size, 0);
    if (kind == IN_VIRTUAL) start = allocate_virtual(whole_granules(size));
    if (kind == IN_MANAGED) CUDA(cuMemAllocManaged, &start, size, 1);
    if (kind == IN_PINNED) CUDA(cuMemHostAlloc, &start, size, 0);
    return start;
}

static inline void free_in(enum memory kind, char *start, size_t size) {
    if (kind == IN_VIRTUAL) CUDA(cuMemUnmap, start, whole_granules(size));
    if (kind == IN_VIRTUAL) CUDA(cuMemAddressFree, start, whole_granules(size));
    else if (kind == IN_PINNED) CUDA(cuMemFreeHost, start);
    else CUDA(cuMemFree_v2, start);
}

static inline void copy_and_wait(void *to, const void *from, size_t size) {
    CUDA(cuMemcpy, to, from, size);
    CUDA(cuStreamSynchronize, 0);
}

static struct twin {
    struct twin *next;
    char *host, *other;
    size_t size;
    enum memory kind;
} *twins;

static inline enum memory next_kind(void) {
    static const char *const names[MEMORIES] = {"host", "device", "pool", "virtual", "managed", "pinned"};
    static unsigned turn;
    const char *wanted = getenv("TEST_MEMORY");
    while (wanted) {
        /* The ranks' turns differ, so that all pairs of kinds meet. */
        enum memory kind = ((turn += 2654435761u * (2 * launchers_rank() + 1)) >> 16) % MEMORIES;
        if (strstr(wanted, names[kind])) return kind;
    }
    return ON_HOST;
}

/* Its bytes are zero. */
static inline void *new_twin(size_t size) {
    struct twin twin = {twins, calloc(size + 1, 1), NULL, size + 1, next_kind()};
    CHECK(twin.host);
    if (twin.kind == ON_HOST) return twin.host;
    enter_gpu();
    twin.other = allocate_in(twin.kind, twin.size);
    leave_gpu();
    twins = memcpy(malloc(sizeof twin), &twin, sizeof twin);
    return twin.host;
}

static inline struct twin **twin_at(const void *host) {
    struct twin **link = &twins;
    while (*link && (uintptr_t)host - (uintptr_t)(*link)->host >= (*link)->size) link = &(*link)->next;
    return link;
}

static inline void free_twin(void *host) {
    struct twin **link = twin_at(host), *twin = *link;
    if (twin) {
        enter_gpu();
        free_in(twin->kind, twin->other, twin->size);
        leave_gpu();
        *link = twin->next;
    }
    free(twin), free(host);
}

/* Those below take any address in a twin, and do nothing for any other. */
static inline void *address_for_mpi(const void *host) {
    struct twin *twin = *twin_at(host);
    return twin ? twin->other + ((const char *)host - twin->host) : (void *)host;
}

static inline void copy_twin(const void *host, int is_to_mpi) {
    struct twin *twin = *twin_at(host);
    if (!twin) return;
    enter_gpu();
    copy_and_wait(is_to_mpi ? twin->other : twin->host, is_to_mpi ? twin->host : twin->other, twin->size);
    leave_gpu();
}

/* Gives MPI the twin's bytes. */
static inline void *to_mpi(const void *host) { return copy_twin(host, 1), address_for_mpi(host); }

/* Gives the program what MPI has made of them. */
static inline void from_mpi(const void *host) { copy_twin(host, 0); }

#endif
