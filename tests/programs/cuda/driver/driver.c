/* A strict stand-in for libcuda.so.1, with two GPUs.
 *
 * - The CPU faults on device memory: its addresses are reserved, and its bytes lie elsewhere.
 * - Work runs only when it is waited for, or has been asked about several times.
 * - A freed address is soon given out again, with other bytes.
 * - A kernel reaches only its own context's memory, and a fault ends that context.
 * - What the driver's documents leave undefined aborts the process.
 *
 * SIMULATED_CUDA_REFUSE lists functions that are not supported, and SIMULATED_CUDA_MEMORY is the
 * size of a GPU in MiB. Tests call the functions whose names begin with `simulated_`. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "simulated.h"

enum status {
    SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201, INVALID_HANDLE = 400, NOT_READY = 600,
    ILLEGAL_ADDRESS = 700, CONTEXT_IS_DESTROYED = 709, NOT_SUPPORTED = 801
};
enum kind { DEVICE, POOL, VIRTUAL, MANAGED, PINNED, IMPORTED };
enum { GPUS = 2, PAGE = 1 << 16, QUERIES_UNTIL_DONE = 3, MOST_NESTED = 16 };
static const size_t ADDRESSES = (size_t)1 << 36, BACKING = (size_t)1 << 38;

typedef struct work {
    struct work *next;
    char *to, *from, *staged;
    size_t len;
    const Kernel *kernel;
    unsigned blocks, threads;
    uint64_t arguments[PARAMETERS];
} Work;

typedef struct context Context;

typedef struct {
    Context *context;
    uint64_t context_id, queued, done;
    Work *first, *last;
} Stream;

struct context {
    uint64_t id; /* 0 while there is none */
    int device, retained, fault;
    Stream legacy;
};

typedef struct {
    Stream *stream;
    uint64_t context_id, position;
    int queries;
} Event;

typedef struct {
    uint64_t start, id;
    size_t len;
    char *bytes;
    enum kind kind;
    Context *context;
    int device, is_synchronous, opened;
} Region;

typedef union {
    char bytes[64];
    struct { int pid, file; uint64_t offset, len; } of;
} IpcHandle;

typedef struct {
    const Kernel *kernel;
    uint64_t context_id;
} Module;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int has_started, file, injected_status;
static char injected[64], *addresses, *backing;
static size_t backing_used, capacity = (size_t)8 << 30, taken[GPUS];
static uint64_t ids, next_address;
static long queries, imports, launches;
static void *regions;
static Region *last_found[2];
static Context primaries[GPUS], *running;
static __thread Context *stack[MOST_NESTED];
static __thread int depth;

static void undefined(const char *what) {
    fprintf(stderr, "simulated CUDA: %s\n", what);
    abort();
}

static int refusal(const char *function) {
    const char *refused = getenv("SIMULATED_CUDA_REFUSE");
    if (!has_started) return NOT_INITIALIZED;
    if (strcmp(function, injected) == 0) return injected_status;
    return refused && strstr(refused, function) ? NOT_SUPPORTED : SUCCESS;
}

static void unlock(int *unused) { (void)unused, pthread_mutex_unlock(&lock); }

#define REQUIRE(condition, status) do { if (!(condition)) return status; } while (0)
#define LOCKED __attribute__((cleanup(unlock))) int locked = pthread_mutex_lock(&lock)
#define ENTER LOCKED; REQUIRE(!refusal(__func__), refusal(__func__))
#define ENTER_CONTEXT                                       \
    ENTER;                                                  \
    Context *context = depth ? stack[depth - 1] : NULL;     \
    REQUIRE(context, INVALID_CONTEXT);                      \
    REQUIRE(context->id, CONTEXT_IS_DESTROYED);             \
    REQUIRE(!context->fault, context->fault)

/* Regions that overlap are equal. */
static int compare(const void *one, const void *other) {
    const Region *a = one, *b = other;
    return a->start + a->len <= b->start ? -1 : b->start + b->len <= a->start;
}

static Region *overlapping(uint64_t start, size_t len) {
    Region **found = tfind(&(Region){.start = start, .len = len}, &regions, compare);
    return found ? *found : NULL;
}

static Region *region_at(uint64_t address) {
    for (int at = 0; at < 2; at++)
        if (last_found[at] && address - last_found[at]->start < last_found[at]->len) return last_found[at];
    last_found[1] = last_found[0];
    return last_found[0] = overlapping(address, 1);
}

/* Null for addresses of a GPU that are not all allocated. */
static char *bytes_at(uint64_t address, size_t len) {
    Region *region = region_at(address);
    if (!region) return address - (uint64_t)addresses < ADDRESSES ? NULL : (char *)address;
    return address + len <= region->start + region->len ? region->bytes + (address - region->start) : NULL;
}

void *kernel_memory(uint64_t address, size_t len) {
    Region *region = region_at(address);
    if (!region) return NULL;
    int is_own = region->context ? region->context == running : region->device == running->device;
    return is_own || region->kind == PINNED || region->kind == MANAGED ? bytes_at(address, len) : NULL;
}

static void run_until(Stream *stream, uint64_t position) {
    for (; stream->done < position; stream->done++) {
        Work *work = stream->first;
        running = stream->context;
        if (running->fault) {
        } else if (work->kernel) {
            running->fault = run_kernel(work->kernel, work->blocks, work->threads, work->arguments);
        } else {
            char *to = bytes_at((uint64_t)work->to, work->len), *from = bytes_at((uint64_t)work->from, work->len);
            if (!to || !from) undefined("memory was freed or unmapped during a copy");
            memcpy(to, work->staged ? work->staged : from, work->len);
        }
        stream->first = work->next;
        free(work->staged), free(work);
    }
}

static Stream *stream_in(Context *context, Stream *stream) {
    if (!stream) return &context->legacy;
    if (stream->context_id != context->id) undefined("the stream is not of the current context");
    return stream;
}

static void enqueue(Stream *stream, Work work) {
    Work *added = memcpy(malloc(sizeof work), &work, sizeof work);
    *(stream->first ? &stream->last->next : &stream->first) = added;
    stream->last = added, stream->queued++;
}

static size_t whole_pages(size_t len) { return (len + PAGE - 1) / PAGE * PAGE; }

/* The lowest addresses that are free, as far as one pointer remembers. */
static uint64_t free_addresses(size_t len) {
    for (Region *other; (other = overlapping(next_address, len + PAGE));)
        next_address = other->start + whole_pages(other->len) + PAGE;
    return next_address;
}

static int add_region(uint64_t *start, Region region) {
    region.id = ++ids;
    *start = region.start = region.kind == MANAGED || region.kind == PINNED ? (uint64_t)region.bytes
                                                                            : free_addresses(region.len);
    tsearch(memcpy(malloc(sizeof region), &region, sizeof region), &regions, compare);
    return SUCCESS;
}

static int allocate(uint64_t *start, size_t len, enum kind kind, Context *context) {
    REQUIRE(len > 0, INVALID_VALUE);
    size_t counted = kind <= VIRTUAL ? len : 0;
    REQUIRE(taken[context->device] + counted <= capacity && backing_used + len < BACKING, OUT_OF_MEMORY);
    taken[context->device] += counted;
    Region region = {.len = len, .bytes = backing + backing_used, .kind = kind, .device = context->device};
    region.context = kind == POOL || kind == VIRTUAL ? NULL : context;
    backing_used += whole_pages(len) + PAGE;
    return add_region(start, region);
}

static void remove_region(Region *region) {
    if (region->kind == IMPORTED) munmap(region->bytes, region->len), imports--;
    else madvise(region->bytes, whole_pages(region->len), MADV_REMOVE);
    if (region->kind <= VIRTUAL) taken[region->device] -= region->len;
    if (region->bytes != (char *)region->start && region->start < next_address) next_address = region->start;
    tdelete(region, &regions, compare);
    last_found[0] = last_found[1] = NULL;
    free(region);
}

static int release(uint64_t start, int is_imported) {
    Region *region = region_at(start);
    REQUIRE(region && region->start == start && (region->kind == IMPORTED) == is_imported, INVALID_VALUE);
    if (!is_imported || --region->opened == 0) remove_region(region);
    return SUCCESS;
}

/* Starting, and devices */

int cuInit(unsigned flags) {
    LOCKED;
    if (has_started++) return SUCCESS;
    const char *mebibytes = getenv("SIMULATED_CUDA_MEMORY");
    if (mebibytes) capacity = (size_t)atoi(mebibytes) << 20;
    if ((file = memfd_create("gpu", MFD_CLOEXEC)) < 0 || ftruncate(file, BACKING) != 0) abort();
    addresses = mmap(NULL, ADDRESSES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    backing = mmap(NULL, BACKING, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, file, 0);
    if (addresses == MAP_FAILED || backing == MAP_FAILED) abort();
    next_address = whole_pages((uint64_t)addresses);
    return SUCCESS;
}

int cuDriverGetVersion(int *version) { return *version = 12080, SUCCESS; }

int cuGetErrorName(int status, const char **name) {
    *name = status == INVALID_VALUE     ? "CUDA_ERROR_INVALID_VALUE"
            : status == OUT_OF_MEMORY   ? "CUDA_ERROR_OUT_OF_MEMORY"
            : status == ILLEGAL_ADDRESS ? "CUDA_ERROR_ILLEGAL_ADDRESS"
            : status == NOT_SUPPORTED   ? "CUDA_ERROR_NOT_SUPPORTED"
                                        : NULL;
    return *name ? SUCCESS : INVALID_VALUE;
}

#define ENTER_DEVICE ENTER; REQUIRE(device >= 0 && device < GPUS, INVALID_DEVICE)

int cuDeviceGetCount(int *count) { ENTER; return *count = GPUS, SUCCESS; }
int cuDeviceGet(int *handle, int device) { ENTER_DEVICE; return *handle = device, SUCCESS; }
int cuDeviceGetName(char *name, int len, int device) { ENTER_DEVICE; return snprintf(name, len, "Simulated"), SUCCESS; }
int cuDeviceGetPCIBusId(char *id, int len, int device) { ENTER_DEVICE; return snprintf(id, len, "0000:F%d:00.0", device), SUCCESS; }
int cuDeviceCanAccessPeer(int *can, int device, int other) { ENTER_DEVICE; return *can = other != device, SUCCESS; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    enum { MULTIPROCESSORS = 16, UNIFIED_ADDRESSING = 41 };
    ENTER_DEVICE;
    return *value = attribute == MULTIPROCESSORS || attribute == UNIFIED_ADDRESSING, SUCCESS;
}

/* Contexts */

static void open_context(Context *context, int device) {
    *context = (Context){.id = ++ids, .device = device, .retained = context->retained};
    context->legacy = (Stream){.context = context, .context_id = context->id};
}

static Region *found;
static void find_in_context(const void *node, VISIT order, void *context) {
    if ((*(Region **)node)->context == context) found = *(Region **)node;
}

static int close_context(Context *context) {
    while (found = NULL, twalk_r(regions, find_in_context, context), found) remove_region(found);
    return context->id = 0, SUCCESS;
}

int cuDevicePrimaryCtxRetain(Context **context, int device) {
    ENTER_DEVICE;
    *context = &primaries[device];
    if (!primaries[device].id) open_context(*context, device);
    return primaries[device].retained++, SUCCESS;
}

int cuDevicePrimaryCtxRelease_v2(int device) {
    ENTER_DEVICE;
    return --primaries[device].retained ? SUCCESS : close_context(&primaries[device]);
}

int cuDevicePrimaryCtxReset_v2(int device) { ENTER_DEVICE; return close_context(&primaries[device]); }

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) {
    ENTER_DEVICE;
    return *flags = 0, *is_active = primaries[device].id != 0, SUCCESS;
}

int cuCtxCreate_v2(Context **context, unsigned flags, int device) {
    ENTER_DEVICE;
    open_context(stack[depth++] = *context = calloc(1, sizeof **context), device);
    return SUCCESS;
}

int cuCtxDestroy_v2(Context *context) { ENTER; return close_context(context); }
int cuCtxGetCurrent(Context **context) { ENTER; return *context = depth ? stack[depth - 1] : NULL, SUCCESS; }
int cuCtxSetCurrent(Context *context) { ENTER; return depth += !depth, stack[depth - 1] = context, SUCCESS; }
int cuCtxGetDevice(int *device) { ENTER_CONTEXT; return *device = context->device, SUCCESS; }
int cuCtxGetId(Context *context, uint64_t *id) { ENTER; return (*id = context->id) ? SUCCESS : CONTEXT_IS_DESTROYED; }

int cuCtxPushCurrent_v2(Context *context) {
    ENTER;
    REQUIRE(context && depth < MOST_NESTED, INVALID_VALUE);
    return stack[depth++] = context, SUCCESS;
}

int cuCtxPopCurrent_v2(Context **context) {
    ENTER;
    REQUIRE(depth > 0, INVALID_CONTEXT);
    return *context = stack[--depth], SUCCESS;
}

/* Memory. The virtual-memory API is cut down to one allocation for each reservation. */

int cuMemAlloc_v2(uint64_t *start, size_t len) { ENTER_CONTEXT; return allocate(start, len, DEVICE, context); }
int cuMemAllocAsync(uint64_t *start, size_t len, Stream *stream) { ENTER_CONTEXT; return allocate(start, len, POOL, context); }
int cuMemAllocManaged(uint64_t *start, size_t len, unsigned flags) { ENTER_CONTEXT; return allocate(start, len, MANAGED, context); }
int cuMemHostAlloc(uint64_t *start, size_t len, unsigned flags) { ENTER_CONTEXT; return allocate(start, len, PINNED, context); }
int cuMemAddressReserve(uint64_t *start, size_t len, size_t alignment, uint64_t wish, uint64_t flags) { ENTER_CONTEXT; return allocate(start, len, VIRTUAL, context); }
int cuMemCreate(uint64_t *handle, size_t len, const void *properties, uint64_t flags) { return SUCCESS; }
int cuMemMap(uint64_t start, size_t len, size_t offset, uint64_t handle, uint64_t flags) { return SUCCESS; }
int cuMemRelease(uint64_t handle) { return SUCCESS; }
int cuMemSetAccess(uint64_t start, size_t len, const void *access, size_t count) { return SUCCESS; }
int cuMemUnmap(uint64_t start, size_t len) { return SUCCESS; }
int cuMemAddressFree(uint64_t start, size_t len) { ENTER; return release(start, 0); }
int cuMemFreeHost(uint64_t start) { ENTER; return release(start, 0); }

int cuMemFree_v2(uint64_t start) {
    ENTER_CONTEXT;
    run_until(&context->legacy, context->legacy.queued);
    return release(start, 0);
}

int cuMemGetInfo_v2(size_t *free, size_t *total) {
    ENTER_CONTEXT;
    return *free = capacity - taken[context->device], *total = capacity, SUCCESS;
}

int cuPointerGetAttributes(unsigned count, const int *attributes, void **places, uint64_t address) {
    __atomic_fetch_add(&queries, 1, __ATOMIC_RELAXED);
    ENTER;
    Region *known = region_at(address), region = known ? *known : (Region){.device = -2};
    for (unsigned at = 0; at < count; at++) {
        uint64_t *wide = places[at];
        int *narrow = places[at];
        switch (attributes[at]) {
        case 1: *wide = (uint64_t)region.context; break;
        case 2: *narrow = !known ? 0 : region.kind == PINNED ? 1 : 2; break;
        case 6: *narrow = region.is_synchronous; break;
        case 7: *wide = region.id; break;
        case 8: *narrow = known && region.kind == MANAGED; break;
        case 9: *narrow = region.device; break;
        case 10: *narrow = known && region.kind == DEVICE; break;
        case 11: *wide = region.start; break;
        case 12: *wide = region.len; break;
        default: return INVALID_VALUE;
        }
    }
    return SUCCESS;
}

int cuPointerSetAttribute(const unsigned *value, int attribute, uint64_t address) {
    ENTER;
    Region *region = region_at(address);
    REQUIRE(region && attribute == 6, INVALID_VALUE);
    REQUIRE(region->context, NOT_SUPPORTED);
    run_until(&region->context->legacy, region->context->legacy.queued);
    return region->is_synchronous = *value, SUCCESS;
}

int cuIpcGetMemHandle(IpcHandle *handle, uint64_t start) {
    ENTER_CONTEXT;
    Region *region = region_at(start);
    REQUIRE(region && region->kind == DEVICE && region->start == start, INVALID_VALUE);
    *handle = (IpcHandle){.of = {getpid(), file, region->bytes - backing, region->len}};
    return SUCCESS;
}

int cuIpcOpenMemHandle_v2(uint64_t *start, IpcHandle handle, unsigned flags) {
    ENTER_CONTEXT;
    REQUIRE(handle.of.pid != getpid(), INVALID_CONTEXT);
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", handle.of.pid, handle.of.file);
    int theirs = open(path, O_RDWR | O_CLOEXEC);
    char *bytes = mmap(NULL, handle.of.len, PROT_READ | PROT_WRITE, MAP_SHARED, theirs, handle.of.offset);
    close(theirs);
    REQUIRE(bytes != MAP_FAILED, INVALID_HANDLE);
    imports++;
    Region region = {.len = handle.of.len, .bytes = bytes, .kind = IMPORTED, .context = context, .opened = 1};
    return region.device = context->device, add_region(start, region);
}

int cuIpcCloseMemHandle(uint64_t start) { ENTER_CONTEXT; return release(start, 1); }

/* Work */

int cuStreamCreateWithPriority(Stream **stream, unsigned flags, int priority) {
    ENTER_CONTEXT;
    *stream = calloc(1, sizeof **stream);
    return (*stream)->context = context, (*stream)->context_id = context->id, SUCCESS;
}

int cuStreamSynchronize(Stream *stream) {
    ENTER_CONTEXT;
    stream = stream_in(context, stream);
    return run_until(stream, stream->queued), context->fault;
}

static int start_copy(char *to, char *from, size_t len, Stream *stream) {
    REQUIRE(bytes_at((uint64_t)to, len) && bytes_at((uint64_t)from, len), INVALID_VALUE);
    if (to < from + len && from < to + len) undefined("the ends of a copy overlap");
    int is_pageable = !region_at((uint64_t)from);
    enqueue(stream, (Work){.to = to, .from = from, .len = len, .staged = is_pageable ? memcpy(malloc(len + 1), from, len) : NULL});
    return SUCCESS;
}

int cuMemcpyAsync(char *to, char *from, size_t len, Stream *stream) {
    ENTER_CONTEXT;
    return start_copy(to, from, len, stream_in(context, stream));
}

/* From pageable memory to a device it returns early, unless that memory is set to be synchronous. */
int cuMemcpy(char *to, char *from, size_t len) {
    ENTER_CONTEXT;
    int status = start_copy(to, from, len, &context->legacy);
    Region *target = region_at((uint64_t)to);
    if (!target || target->kind > VIRTUAL || target->is_synchronous || region_at((uint64_t)from))
        run_until(&context->legacy, context->legacy.queued);
    return status;
}

int cuEventCreate(Event **event, unsigned flags) {
    ENTER_CONTEXT;
    *event = calloc(1, sizeof **event);
    return (*event)->context_id = context->id, SUCCESS;
}

int cuEventRecord(Event *event, Stream *stream) {
    ENTER_CONTEXT;
    REQUIRE(event->context_id == context->id, INVALID_HANDLE);
    stream = stream_in(context, stream);
    return *event = (Event){stream, context->id, stream->queued, 0}, SUCCESS;
}

static int finish_event(Event *event) {
    if (event->stream->context->id != event->context_id) undefined("the event's context is destroyed");
    return run_until(event->stream, event->position), event->stream->context->fault;
}

int cuEventSynchronize(Event *event) { ENTER; return finish_event(event); }
int cuEventQuery(Event *event) { ENTER; return ++event->queries < QUERIES_UNTIL_DONE ? NOT_READY : finish_event(event); }

int cuModuleLoadData(Module **module, const char *text) {
    ENTER_CONTEXT;
    *module = malloc(sizeof **module);
    **module = (Module){parse_ptx(text), context->id};
    if (!(*module)->kernel) undefined("the PTX has an instruction that is not simulated");
    return SUCCESS;
}

int cuModuleGetFunction(Module **function, Module *module, const char *name) { return *function = module, SUCCESS; }

int cuLaunchKernel(Module *function, unsigned blocks, unsigned y, unsigned z, unsigned threads, unsigned thread_y,
                   unsigned thread_z, unsigned shared, Stream *stream, uint64_t **arguments, void **extra) {
    ENTER_CONTEXT;
    REQUIRE(function->context_id == context->id, INVALID_HANDLE);
    REQUIRE(blocks > 0 && threads > 0 && threads <= 1024 && y * z * thread_y * thread_z == 1, INVALID_VALUE);
    Work work = {.kernel = function->kernel, .blocks = blocks, .threads = threads};
    for (int at = 0; at < PARAMETERS; at++) work.arguments[at] = *arguments[at];
    return enqueue(stream_in(context, stream), work), launches++, SUCCESS;
}

/* For tests */

long simulated_queries(void) { LOCKED; return queries; }
long simulated_imports(void) { LOCKED; return imports; }
long simulated_launches(void) { LOCKED; return launches; }

/* Has a function fail from now on. An empty name ends that. */
void simulated_fail(const char *function, int status) {
    LOCKED;
    snprintf(injected, sizeof injected, "%s", function), injected_status = status;
}
