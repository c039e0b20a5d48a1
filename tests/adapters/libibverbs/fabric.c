/* The file that all processes map, and the ways in which one notifies another. */
#include "fabric.h"
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>

/* The file is sparse, and nothing in it is ever freed but pairs and regions. */
#define FILE_SIZE ((size_t)1 << 30)

struct fabric *fabric;
unsigned our_node;
static const char *folder;

void misuse(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("model of " DEVICE_PREFIX "0: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    abort();
}

static void map_file(void) {
    char path[PATH_MAX];
    if (!(folder = getenv("ADAPTER_FOLDER"))) misuse("ADAPTER_FOLDER is not set");
    snprintf(path, sizeof path, "%s/fabric", folder);
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0 || flock(file, LOCK_EX) || ftruncate(file, FILE_SIZE)) misuse("%s: %m", path);
    fabric = mmap(NULL, FILE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (fabric == MAP_FAILED) misuse("%s: %m", path);
    if (!fabric->used) {
        pthread_mutexattr_t kind;
        pthread_mutexattr_init(&kind);
        pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
        pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
        pthread_mutex_init(&fabric->lock, &kind);
        fabric->used = sizeof *fabric;
    }
    if ((our_node = ++fabric->nodes) > MOST_NODES) misuse("too many processes");
    /* The mapping would keep the lock after the close. */
    flock(file, LOCK_UN);
    close(file);
    /* Under Yama, this lets the launcher's other children copy to and from us. */
    prctl(PR_SET_PTRACER, getppid());
    start_adapter();
}

void join_fabric(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, map_file);
}

/* A process may exit while its adapter's thread holds the lock. */
void lock(void) {
    if (pthread_mutex_lock(&fabric->lock) == EOWNERDEAD) pthread_mutex_consistent(&fabric->lock);
}

void unlock(void) { pthread_mutex_unlock(&fabric->lock); }

offset allocate(size_t size) {
    offset place = __atomic_fetch_add(&fabric->used, (size + 7) / 8 * 8, __ATOMIC_RELAXED);
    if (place + size > FILE_SIZE) misuse("the file of the fabric is full");
    return place;
}

void make_ring(struct ring *ring, uint64_t capacity, size_t entry_size) {
    *ring = (struct ring){.entries = allocate(capacity * entry_size), .entry_size = entry_size, .capacity = capacity};
}

static int open_fifo(unsigned number, bool creates, int flags) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/fifo%u", folder, number);
    return creates && mkfifo(path, 0600) ? -1 : open(path, O_RDWR | O_CLOEXEC | flags);
}

/* Like the descriptors of verbs, it blocks until the program says otherwise. */
int make_fifo(unsigned *number) {
    lock();
    *number = ++fabric->last_serial;
    unlock();
    return open_fifo(*number, true, 0);
}

void write_fifo(unsigned number, const void *message, size_t size) {
    int fifo = open_fifo(number, false, O_NONBLOCK);
    if (fifo < 0 || write(fifo, message, size) < 0) misuse("cannot notify: %m");
    close(fifo);
}

void complete(struct completion_queue *queue, struct completion completion, bool announces) {
    struct ring *ring = &queue->ring;
    if (queue->has_overflowed) return;
    /* All three drivers raise IB_EVENT_CQ_ERR, and the queue is of no further use. */
    if (ring->added - ring->taken == ring->capacity) {
        struct event event = {{.element.cq = queue->handle, .event_type = IBV_EVENT_CQ_ERR}};
        queue->has_overflowed = true;
        fputs("model of " DEVICE_PREFIX "0: a completion queue has overflowed\n", stderr);
        write_fifo(queue->events, &event, sizeof event);
        return;
    }
    *(struct completion *)entry(ring, ring->added) = completion;
    __atomic_store_n(&ring->added, ring->added + 1, __ATOMIC_RELEASE);
    if (announces && queue->is_armed) {
        queue->is_armed = false;
        write_fifo(queue->channel, &queue->handle, sizeof queue->handle);
    }
}

void report(const struct pair *pair, enum ibv_event_type type) {
    struct event event = {{.element.qp = pair->handle, .event_type = type}, pair - fabric->pairs, pair->serial};
    write_fifo(pair->events, &event, sizeof event);
}
