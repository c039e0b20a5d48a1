/* A stand-in for libibverbs that joins the processes of one machine, and keeps to the limits of the
 * adapter whose header is given with -include. See docs/testing.md.
 *
 * Each process is a node with two ports. What a peer's adapter would touch is in a file that all of
 * them map, under one lock. A thread in each process plays its adapter, and copies with
 * process_vm_readv and process_vm_writev.
 *
 * What the adapter refuses is refused in the same way. What would make it hang or leak in silence
 * ends the process with a message.
 *
 *   ADAPTER_FOLDER     holds that file, the FIFOs of notifications, and a copy of sysfs
 *   ADAPTER_CUT_RAILS  a bit for each rail that loses all packets, or "next" for that of the next request
 *   ADAPTER_CUT_AFTER  after so many work requests have been carried out */
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#pragma GCC visibility push(hidden)

enum { RAILS = 2, MOST_NODES = 250, MOST_PAIRS = 4096, MOST_REGIONS = 1 << 16, FIRST_PAIR_NUMBER = 0x100 };

/* Each process maps the file at another address, so what is in it is named by its offset. */
typedef size_t offset;

struct ring {
    offset entries;
    size_t entry_size;
    uint64_t capacity, taken, added;
};

struct receive {
    uint64_t id;
    struct ibv_sge room;
};

struct receive_queue {
    struct ring ring;
    /* A place is in use until its completion has been polled. */
    uint64_t places_in_use;
};

struct completion {
    struct ibv_wc wc;
    bool is_receive, is_wiped;
    /* The place in the send queue up to which it frees. */
    uint64_t position;
};

struct completion_queue {
    struct ring ring;
    /* The numbers of two FIFOs, and an address in the owner. */
    unsigned channel, events;
    struct ibv_cq *handle;
    bool is_armed, has_overflowed;
};

struct region {
    uint32_t key;
    unsigned domain, access;
    uint64_t start, length;
};

struct pair {
    bool exists, shares_receives;
    pid_t process;
    unsigned node, rail, domain, events, serial;
    struct ibv_qp *handle;
    /* All that ibv_modify_qp has set, with the sequence numbers kept up to date. */
    struct ibv_qp_attr attributes;
    offset receives, receive_completions;
};

struct fabric {
    pthread_mutex_t lock;
    offset used;
    unsigned nodes, last_serial;
    uint64_t requests_carried;
    unsigned cut_rails;
    struct pair pairs[MOST_PAIRS];
    struct region regions[MOST_REGIONS];
};

/* What a FIFO of events carries. An event of a pair is dropped with the pair. */
struct event {
    struct ibv_async_event event;
    unsigned pair, serial;
};

/* The rest is private to a process. Each starts with the structure that the program sees. */

struct context {
    struct verbs_context extended;
    unsigned rail, events;
};

static inline struct context *context_of(struct ibv_context *context) { return (struct context *)verbs_get_ctx(context); }

struct thread_domain {
    struct ibv_td verbs;
    unsigned parents, pairs;
};

/* In memory.c. */
void offer_thread_domains(struct verbs_context *context);

struct domain {
    struct ibv_pd verbs;
    unsigned users;
    /* Only a parent domain has these. */
    struct domain *protection;
    struct thread_domain *threads;
};

struct channel {
    struct ibv_comp_channel verbs;
    unsigned fifo;
};

struct cq {
    struct ibv_cq verbs;
    struct completion_queue *shared;
    unsigned users, unacknowledged;
};

struct srq {
    struct ibv_srq verbs;
    offset shared;
    unsigned users, max_sge;
};

struct request {
    struct ibv_send_wr wr;
    /* What `wr` lists, and their bytes together. */
    struct ibv_sge parts[MAX_SCATTER];
    uint64_t length;
    char inline_bytes[MAX_INLINE];
};

struct qp {
    struct ibv_qp verbs;
    struct pair *shared;
    struct ibv_qp_cap granted;
    bool signals_all;
    /* Positions in the send queue. Places are free up to `retired`. */
    uint64_t posted, finished, retired;
    struct request *requests;
    unsigned retries, not_ready_retries;
    /* In nanoseconds of CLOCK_MONOTONIC. */
    uint64_t next_try;
};

/* fabric.c */
extern struct fabric *fabric;
extern unsigned our_node;
void join_fabric(void);
void lock(void);
void unlock(void);
__attribute__((noreturn, format(printf, 1, 2))) void misuse(const char *format, ...);
offset allocate(size_t size);
void make_ring(struct ring *ring, uint64_t capacity, size_t entry_size);
int make_fifo(unsigned *number);
void write_fifo(unsigned number, const void *message, size_t size);
void complete(struct completion_queue *queue, struct completion completion, bool announces);
void report(const struct pair *pair, enum ibv_event_type type);

/* device.c */
extern const uint16_t partition_keys[];
extern const unsigned partitions;
bool find_gid(unsigned node, unsigned rail, unsigned index, struct ibv_gid_entry *entry);
uint16_t lid_of(unsigned node, unsigned rail);

/* work.c. All but the operations of a context need the lock. */
extern struct qp *our_pairs[MOST_PAIRS];
extern const struct ibv_context_ops operations;
void start_adapter(void);
void fail_pair(struct pair *pair);
void flush_sends(struct qp *qp, bool announces);
void flush_receives(struct pair *pair, bool announces);

#pragma GCC visibility pop

static inline void *at(offset place) { return (char *)fabric + place; }

static inline void *entry(const struct ring *ring, uint64_t position) {
    return at(ring->entries + position % ring->capacity * ring->entry_size);
}

static inline uint32_t number_of(const struct pair *pair) { return FIRST_PAIR_NUMBER + (pair - fabric->pairs); }

static inline uint64_t power_of_two(uint64_t least) {
    uint64_t power = 1;
    while (power < least) power *= 2;
    return power;
}

static inline void *refuse(int error) {
    errno = error;
    return NULL;
}
