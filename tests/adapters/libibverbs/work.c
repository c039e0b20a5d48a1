/* Posts work, carries it out, and polls for it. */
#include "fabric.h"
#include <semaphore.h>
#include <signal.h>
#include <sys/uio.h>
#include <time.h>

enum { SEQUENCE_MASK = 0xffffff, FULL_MEMBER = 0x8000, RETRY_FOR_EVER = 7, NOT_READY_PAUSE_NS = 640000 };

/* What can become of a request, beside the statuses of verbs. */
enum { LOST = -1, NOT_READY = -2 };

#define NEVER UINT64_MAX

struct qp *our_pairs[MOST_PAIRS];
/* Past the last of them that has ever had work. */
static unsigned pairs_end;
static sem_t doorbell;
static unsigned rails_to_cut;
static bool cuts_next_rail;
static uint64_t cut_after;

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}

static void finish_send(struct qp *qp, enum ibv_wc_status status, bool announces) {
    const struct ibv_send_wr *wr = &qp->requests[qp->finished++ % qp->granted.max_send_wr].wr;
    enum ibv_wc_opcode opcode = wr->opcode == IBV_WR_SEND        ? IBV_WC_SEND
                                : wr->opcode == IBV_WR_RDMA_READ ? IBV_WC_RDMA_READ
                                                                 : IBV_WC_RDMA_WRITE;
    struct ibv_wc wc = {.wr_id = wr->wr_id, .status = status, .opcode = opcode, .qp_num = qp->verbs.qp_num};
    qp->retries = qp->not_ready_retries = qp->next_try = 0;
    if (status || qp->signals_all || wr->send_flags & IBV_SEND_SIGNALED)
        complete(((struct cq *)qp->verbs.send_cq)->shared, (struct completion){wc, .position = qp->finished}, announces);
}

static void finish_receive(struct pair *pair, enum ibv_wc_status status, uint32_t length, bool announces) {
    struct ring *ring = &((struct receive_queue *)at(pair->receives))->ring;
    const struct receive *receive = entry(ring, ring->taken++);
    struct ibv_wc wc = {receive->id, status, IBV_WC_RECV, .byte_len = length, .qp_num = number_of(pair)};
    complete(at(pair->receive_completions), (struct completion){wc, .is_receive = true}, announces);
}

void flush_sends(struct qp *qp, bool announces) {
    while (qp->finished < qp->posted) finish_send(qp, IBV_WC_WR_FLUSH_ERR, announces);
}

void flush_receives(struct pair *pair, bool announces) {
    const struct ring *ring = &((struct receive_queue *)at(pair->receives))->ring;
    while (ring->taken < ring->added) finish_receive(pair, IBV_WC_WR_FLUSH_ERR, 0, announces);
}

/* The pair may be a peer's. Its owner flushes its sends. */
void fail_pair(struct pair *pair) {
    bool had_failed = pair->attributes.qp_state == IBV_QPS_ERR;
    pair->attributes.qp_state = IBV_QPS_ERR;
    if (!pair->shares_receives) flush_receives(pair, true);
    else if (!had_failed) report(pair, IBV_EVENT_QP_LAST_WQE_REACHED);
}

static bool may_access(const struct pair *pair, struct ibv_sge part, unsigned access) {
    const struct region *region = &fabric->regions[part.lkey % MOST_REGIONS];
    /* No key is checked for a length of zero. */
    if (part.length == 0) return true;
    return part.lkey && region->key == part.lkey && region->domain == pair->domain &&
           (region->access & access) == access && part.addr >= region->start && part.length <= region->length &&
           part.addr - region->start <= region->length - part.length;
}

static bool leads_to(const struct pair *from, const struct pair *to) {
    const struct ibv_ah_attr *address = &from->attributes.ah_attr;
    struct ibv_gid_entry source, target;
    if (from->rail != to->rail || from->attributes.dest_qp_num != number_of(to)) return false;
    if (!IS_ROCE && address->dlid != lid_of(to->node, to->rail)) return false;
    if (!address->is_global) return true;
    find_gid(from->node, from->rail, address->grh.sgid_index, &source);
    for (unsigned index = 0; find_gid(to->node, to->rail, index, &target); index++)
        if (target.gid_type == source.gid_type && !memcmp(&target.gid, &address->grh.dgid, sizeof target.gid))
            return true;
    return false;
}

static bool is_cut(unsigned rail) {
    if (!fabric->cut_rails && fabric->requests_carried >= cut_after)
        fabric->cut_rails = cuts_next_rail ? 1u << rail : rails_to_cut;
    return fabric->cut_rails >> rail & 1;
}

/* The pair at the other end, if it takes our next packet. */
static struct pair *find_peer(const struct pair *pair, uint32_t length) {
    const struct ibv_qp_attr *ours = &pair->attributes;
    if (is_cut(pair->rail)) return NULL;
    if (ours->dest_qp_num - FIRST_PAIR_NUMBER >= MOST_PAIRS) return NULL;
    struct pair *peer = &fabric->pairs[ours->dest_qp_num - FIRST_PAIR_NUMBER];
    const struct ibv_qp_attr *theirs = &peer->attributes;
    uint16_t our_key = partition_keys[ours->pkey_index], their_key = partition_keys[theirs->pkey_index];
    bool is_ready = peer->exists && (theirs->qp_state == IBV_QPS_RTR || theirs->qp_state == IBV_QPS_RTS);
    bool shares_partition = ((our_key ^ their_key) & ~FULL_MEMBER) == 0 && (our_key | their_key) & FULL_MEMBER;
    bool is_next = ((ours->sq_psn ^ theirs->rq_psn) & SEQUENCE_MASK) == 0;
    bool fits = length <= ACTIVE_MTU || 128 << ours->path_mtu <= ACTIVE_MTU;
    return is_ready && shares_partition && is_next && fits && leads_to(pair, peer) && leads_to(peer, pair) ? peer : NULL;
}

/* False if the peer is gone. A write in order ends with its last byte, and any other starts with it. */
static bool copy(const struct pair *peer, char *ours, uint64_t theirs, size_t length, bool reads) {
    if (length == 0) return kill(peer->process, 0) == 0;
    size_t split = WRITES_IN_ORDER ? length - 1 : length / 2;
    struct iovec local[2], remote[2];
    for (int is_tail = 0; is_tail < 2; is_tail++) {
        size_t start = is_tail ? split : 0, size = is_tail ? length - split : split;
        int turn = WRITES_IN_ORDER ? is_tail : !is_tail;
        local[turn] = (struct iovec){ours + start, size};
        remote[turn] = (struct iovec){(char *)theirs + start, size};
    }
    ssize_t copied = (reads ? process_vm_readv : process_vm_writev)(peer->process, local, 2, remote, 2, 0);
    if (copied < 0 && (errno == EPERM || errno == ENOSYS)) misuse("cannot copy between processes: %m");
    return copied == (ssize_t)length;
}

static int reject(struct pair *peer, enum ibv_event_type event, enum ibv_wc_status status) {
    fail_pair(peer);
    report(peer, event);
    return status;
}

static int deliver_send(struct pair *peer, char *bytes, uint32_t length) {
    const struct ring *ring = &((struct receive_queue *)at(peer->receives))->ring;
    if (ring->taken == ring->added) return kill(peer->process, 0) ? LOST : NOT_READY;
    struct ibv_sge room = ((struct receive *)entry(ring, ring->taken))->room;
    bool fits = length <= room.length;
    if (!fits || !may_access(peer, room, IBV_ACCESS_LOCAL_WRITE)) {
        finish_receive(peer, fits ? IBV_WC_LOC_PROT_ERR : IBV_WC_LOC_LEN_ERR, 0, true);
        fail_pair(peer);
        return fits ? IBV_WC_REM_OP_ERR : IBV_WC_REM_INV_REQ_ERR;
    }
    if (!copy(peer, bytes, room.addr, length, false)) return LOST;
    finish_receive(peer, IBV_WC_SUCCESS, length, true);
    return IBV_WC_SUCCESS;
}

static int carry_out(struct pair *pair, struct request *request) {
    const struct ibv_send_wr *wr = &request->wr;
    bool reads = wr->opcode == IBV_WR_RDMA_READ, is_inline = wr->send_flags & IBV_SEND_INLINE;
    char *bytes = is_inline ? request->inline_bytes : (char *)request->parts[0].addr;
    uint64_t length = request->length;
    if (length > MAX_MESSAGE) return IBV_WC_LOC_LEN_ERR;
    for (int part = 0; !is_inline && part < wr->num_sge; part++)
        if (!may_access(pair, request->parts[part], reads ? IBV_ACCESS_LOCAL_WRITE : 0)) return IBV_WC_LOC_PROT_ERR;
    struct pair *peer = find_peer(pair, length);
    if (!peer) return LOST;
    struct ibv_qp_attr *ours = &pair->attributes, *theirs = &peer->attributes;
    if (ours->path_mtu != theirs->path_mtu) return reject(peer, IBV_EVENT_QP_REQ_ERR, IBV_WC_REM_INV_REQ_ERR);

    int status;
    if (wr->opcode == IBV_WR_SEND) {
        status = deliver_send(peer, bytes, length);
    } else {
        unsigned access = reads ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
        struct ibv_sge remote = {wr->wr.rdma.remote_addr, length, wr->wr.rdma.rkey};
        /* Reads go one at a time here. An adapter would have this many under way. */
        if (reads && (!theirs->max_dest_rd_atomic || ours->max_rd_atomic > theirs->max_dest_rd_atomic))
            return reject(peer, IBV_EVENT_QP_REQ_ERR, IBV_WC_REM_INV_REQ_ERR);
        if (!(theirs->qp_access_flags & access) || !may_access(peer, remote, access))
            return reject(peer, IBV_EVENT_QP_ACCESS_ERR, IBV_WC_REM_ACCESS_ERR);
        bool is_copied = copy(peer, bytes, remote.addr, request->parts[0].length, reads);
        for (int part = 1; is_copied && part < wr->num_sge; part++) {
            remote.addr += request->parts[part - 1].length;
            is_copied = copy(peer, (char *)request->parts[part].addr, remote.addr, request->parts[part].length, reads);
        }
        status = is_copied ? IBV_WC_SUCCESS : LOST;
    }
    if (status == IBV_WC_SUCCESS) ours->sq_psn++, theirs->rq_psn++, fabric->requests_carried++;
    return status;
}

/* Tries the next request of a pair, whose time has come. */
static void advance(struct qp *qp, uint64_t time) {
    const struct ibv_qp_attr *ours = &qp->shared->attributes;
    int status = qp->retries > ours->retry_cnt
                     ? IBV_WC_RETRY_EXC_ERR
                     : carry_out(qp->shared, &qp->requests[qp->finished % qp->granted.max_send_wr]);
    if (status == NOT_READY && ours->rnr_retry != RETRY_FOR_EVER && qp->not_ready_retries++ == ours->rnr_retry)
        status = IBV_WC_RNR_RETRY_EXC_ERR;
    if (status == NOT_READY) {
        qp->next_try = time + NOT_READY_PAUSE_NS;
    } else if (status == LOST) {
        qp->retries++;
        qp->next_try = ours->timeout ? time + (UINT64_C(4096) << ours->timeout) : NEVER;
    } else {
        finish_send(qp, status, true);
        if (status == IBV_WC_SUCCESS) return;
        fail_pair(qp->shared);
        flush_sends(qp, true);
        if (REPORTS_EVERY_FAILURE) report(qp->shared, IBV_EVENT_QP_FATAL);
    }
}

/* Gives each of our pairs a turn. Returns when the next turn is due. */
static uint64_t take_turns(void) {
    uint64_t due = NEVER, time = now();
    for (unsigned index = 0; index < pairs_end; index++) {
        struct qp *qp = our_pairs[index];
        if (!qp || qp->finished == qp->posted) continue;
        if (qp->shared->attributes.qp_state == IBV_QPS_ERR) {
            if (FLUSHES_LATE_WORK) flush_sends(qp, true);
            continue;
        }
        if (qp->next_try <= time) advance(qp, time);
        if (qp->finished < qp->posted && qp->next_try < due) due = qp->next_try;
    }
    return due;
}

static void *run_adapter(void *unused) {
    for (;;) {
        while (sem_trywait(&doorbell) == 0) {}
        lock();
        uint64_t due = take_turns();
        unlock();
        if (due == NEVER) sem_wait(&doorbell);
        else if (due) sem_clockwait(&doorbell, CLOCK_MONOTONIC, &(struct timespec){due / 1000000000, due % 1000000000});
    }
    return NULL;
}

void start_adapter(void) {
    const char *rails = getenv("ADAPTER_CUT_RAILS"), *after = getenv("ADAPTER_CUT_AFTER");
    cuts_next_rail = rails && strcmp(rails, "next") == 0;
    rails_to_cut = rails ? atoi(rails) : 0;
    cut_after = after ? atoll(after) : 0;
    sigset_t all, before;
    pthread_t thread;
    sem_init(&doorbell, 0, 0);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, run_adapter, NULL)) misuse("cannot start the adapter's thread");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* The program may get over a refusal by failing the link, so the test has to hear of it. */
static int refuse_work(int error, const char *cause) {
    fprintf(stderr, "model of " DEVICE_PREFIX "0: work is refused, since %s\n", cause);
    return error;
}

static struct ibv_sge only_part(const struct ibv_sge *parts, int count) {
    if (count > 1) misuse("the model gathers and scatters only for RDMA that is not inline");
    return count ? *parts : (struct ibv_sge){0};
}

static int add_send(struct qp *qp, const struct ibv_send_wr *wr) {
    if (qp->verbs.state < IBV_QPS_RTS) return refuse_work(ENOMEM, "the pair is not ready to send");
    if (qp->posted - qp->retired == qp->granted.max_send_wr) return refuse_work(ENOMEM, "the send queue is full");
    if (wr->num_sge > (int)qp->granted.max_send_sge) return refuse_work(ENOMEM, "it has too many parts");
    if (wr->opcode != IBV_WR_SEND && wr->opcode != IBV_WR_RDMA_WRITE && wr->opcode != IBV_WR_RDMA_READ)
        misuse("the model has no operation %d", wr->opcode);
    struct request *request = &qp->requests[qp->posted % qp->granted.max_send_wr];
    request->wr = *wr;
    bool may_gather = wr->opcode != IBV_WR_SEND && !(wr->send_flags & IBV_SEND_INLINE);
    request->parts[0] = only_part(wr->sg_list, may_gather ? wr->num_sge > 0 : wr->num_sge);
    request->length = 0;
    for (int part = 0; part < wr->num_sge; part++) {
        request->parts[part] = wr->sg_list[part];
        request->length += wr->sg_list[part].length;
    }
    if (wr->send_flags & IBV_SEND_INLINE) {
        if (wr->opcode == IBV_WR_RDMA_READ) misuse("a read cannot be inline");
        if (request->length > qp->granted.max_inline_data) return refuse_work(ENOMEM, "too much is inline");
        memcpy(request->inline_bytes, (void *)request->parts[0].addr, request->length);
    }
    qp->posted++;
    return 0;
}

static bool flushes_late_work(const struct qp *qp) {
    return qp->shared->attributes.qp_state == IBV_QPS_ERR && (FLUSHES_LATE_WORK || qp->verbs.state == IBV_QPS_ERR);
}

static int post_send(struct ibv_qp *verbs, struct ibv_send_wr *wr, struct ibv_send_wr **bad) {
    static unsigned seed;
    struct qp *qp = (struct qp *)verbs;
    unsigned index = qp->shared - fabric->pairs;
    int error = 0;
    lock();
    while (wr && !(error = add_send(qp, wr))) wr = wr->next;
    if (index >= pairs_end) pairs_end = index + 1;
    if (flushes_late_work(qp)) flush_sends(qp, ANNOUNCES_LATE_FLUSH);
    /* Some work is over before the post returns, and some reads its memory much later. */
    if (rand_r(&seed) % 4) take_turns();
    bool has_work = qp->finished < qp->posted;
    unlock();
    if (has_work) sem_post(&doorbell);
    if (error) *bad = wr;
    return error;
}

static int add_receives(struct receive_queue *queue, int most_parts, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad) {
    for (; wr; wr = wr->next) {
        if (wr->num_sge > most_parts) return *bad = wr, refuse_work(EINVAL, "it has too many parts");
        if (queue->places_in_use == queue->ring.capacity) return *bad = wr, refuse_work(ENOMEM, "the receive queue is full");
        *(struct receive *)entry(&queue->ring, queue->ring.added) = (struct receive){wr->wr_id, only_part(wr->sg_list, wr->num_sge)};
        queue->ring.added++;
        queue->places_in_use++;
    }
    return 0;
}

static int post_recv(struct ibv_qp *verbs, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad) {
    struct qp *qp = (struct qp *)verbs;
    if (verbs->srq || verbs->state == IBV_QPS_RESET) return *bad = wr, refuse_work(EINVAL, "the pair takes no receives");
    lock();
    int error = add_receives(at(qp->shared->receives), qp->granted.max_recv_sge, wr, bad);
    if (flushes_late_work(qp)) flush_receives(qp->shared, ANNOUNCES_LATE_FLUSH);
    unlock();
    return error;
}

static int post_srq_recv(struct ibv_srq *verbs, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad) {
    struct srq *srq = (struct srq *)verbs;
    lock();
    int error = add_receives(at(srq->shared), srq->max_sge, wr, bad);
    unlock();
    return error;
}

static int poll_cq(struct ibv_cq *cq, int room, struct ibv_wc *found) {
    struct ring *ring = &((struct cq *)cq)->shared->ring;
    int count = 0;
    if (__atomic_load_n(&ring->added, __ATOMIC_ACQUIRE) == __atomic_load_n(&ring->taken, __ATOMIC_RELAXED)) return 0;
    lock();
    while (count < room && ring->taken < ring->added) {
        const struct completion *completion = entry(ring, ring->taken++);
        if (completion->is_wiped) continue;
        struct qp *qp = our_pairs[completion->wc.qp_num - FIRST_PAIR_NUMBER];
        if (completion->is_receive) ((struct receive_queue *)at(qp->shared->receives))->places_in_use--;
        else qp->retired = completion->position;
        found[count++] = completion->wc;
    }
    unlock();
    return count;
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only) {
    if (solicited_only || !cq->channel) misuse("the model notifies of all completions, on a channel");
    lock();
    ((struct cq *)cq)->shared->is_armed = true;
    unlock();
    return 0;
}

const struct ibv_context_ops operations = {
    .poll_cq = poll_cq,
    .req_notify_cq = req_notify_cq,
    .post_srq_recv = post_srq_recv,
    .post_send = post_send,
    .post_recv = post_recv,
};
