/* Makes, connects and destroys queues. */
#include "fabric.h"
#include <sched.h>

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context) {
    struct channel *channel = calloc(1, sizeof *channel);
    channel->verbs = (struct ibv_comp_channel){.context = context, .fd = make_fifo(&channel->fifo)};
    return &channel->verbs;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel) {
    if (channel->refcnt) misuse("a completion channel is destroyed while it is in use");
    close(channel->fd);
    free(channel);
    return 0;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int depth, void *user, struct ibv_comp_channel *channel,
                             int vector) {
    if (depth < 1 || depth > MAX_COMPLETIONS) return refuse(EINVAL);
    if (vector < 0 || vector >= context->num_comp_vectors) return refuse(EINVAL);
    struct cq *cq = calloc(1, sizeof *cq);
    cq->verbs = (struct ibv_cq){context, channel, user, .cqe = COMPLETION_DEPTH(depth)};
    cq->shared = at(allocate(sizeof *cq->shared));
    make_ring(&cq->shared->ring, cq->verbs.cqe, sizeof(struct completion));
    cq->shared->handle = &cq->verbs;
    cq->shared->events = context_of(context)->events;
    if (channel) {
        cq->shared->channel = ((struct channel *)channel)->fifo;
        __atomic_add_fetch(&channel->refcnt, 1, __ATOMIC_RELAXED);
    }
    return &cq->verbs;
}

int ibv_destroy_cq(struct ibv_cq *verbs) {
    struct cq *cq = (struct cq *)verbs;
    if (cq->users) misuse("a completion queue is destroyed while it is in use");
    if (cq->unacknowledged) misuse("ibv_destroy_cq would wait for ever for ibv_ack_cq_events");
    if (verbs->channel) __atomic_sub_fetch(&verbs->channel->refcnt, 1, __ATOMIC_RELAXED);
    free(cq);
    return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **user) {
    if (read(channel->fd, cq, sizeof *cq) != sizeof *cq) return -1;
    __atomic_add_fetch(&((struct cq *)*cq)->unacknowledged, 1, __ATOMIC_RELAXED);
    *user = (*cq)->cq_context;
    return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned count) {
    __atomic_sub_fetch(&((struct cq *)cq)->unacknowledged, count, __ATOMIC_RELAXED);
}

static offset make_receive_queue(uint64_t depth) {
    offset queue = allocate(sizeof(struct receive_queue));
    make_ring(&((struct receive_queue *)at(queue))->ring, depth, sizeof(struct receive));
    return queue;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *wish) {
    if (!MAX_SHARED_RECEIVES) return refuse(EOPNOTSUPP);
    if (wish->attr.max_wr > MAX_SHARED_RECEIVES || wish->attr.max_sge > MAX_SCATTER) return refuse(EINVAL);
    wish->attr.max_wr = SHARED_DEPTH(wish->attr.max_wr);
    struct srq *srq = calloc(1, sizeof *srq);
    *srq = (struct srq){{pd->context, wish->srq_context, pd}, make_receive_queue(wish->attr.max_wr),
        .max_sge = wish->attr.max_sge};
    lock();
    ((struct domain *)pd)->users++;
    unlock();
    return &srq->verbs;
}

int ibv_destroy_srq(struct ibv_srq *srq) {
    if (((struct srq *)srq)->users) misuse("a shared receive queue is destroyed while it is in use");
    lock();
    ((struct domain *)srq->pd)->users--;
    unlock();
    free(srq);
    return 0;
}

static void count_user(struct ibv_qp *qp, int change) {
    struct domain *domain = (struct domain *)qp->pd;
    domain->users += change;
    if (domain->threads && (domain->threads->pairs += change) > 1)
        misuse("two queue pairs are in one thread domain, though two threads may post to them at once");
    ((struct cq *)qp->send_cq)->users += change;
    ((struct cq *)qp->recv_cq)->users += change;
    if (qp->srq) ((struct srq *)qp->srq)->users += change;
}

/* The model has only reliable connections. */
struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *address) {
    (void)pd, (void)address;
    return refuse(EOPNOTSUPP);
}

int ibv_destroy_ah(struct ibv_ah *handle) {
    (void)handle;
    return EINVAL;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *wish) {
    struct ibv_qp_cap *cap = &wish->cap;
    if (wish->qp_type != IBV_QPT_RC) return refuse(EOPNOTSUPP);
    if (cap->max_send_wr > MAX_QUEUE_DEPTH || cap->max_recv_wr > MAX_QUEUE_DEPTH || cap->max_send_sge > MAX_SCATTER ||
        cap->max_recv_sge > MAX_SCATTER || cap->max_inline_data > MAX_INLINE)
        return REFUSAL_SETS_ERRNO ? refuse(EINVAL) : NULL;
    cap->max_send_wr = SEND_DEPTH(cap->max_send_wr, cap->max_inline_data);
    cap->max_recv_wr = wish->srq || !cap->max_recv_wr ? 0 : RECEIVE_DEPTH(cap->max_recv_wr);
    cap->max_inline_data = GRANTED_INLINE(cap->max_inline_data);

    struct context *context = context_of(pd->context);
    struct qp *qp = malloc(sizeof *qp);
    *qp = (struct qp){
        {pd->context, wish->qp_context, pd, wish->send_cq, wish->recv_cq, wish->srq, .qp_type = IBV_QPT_RC},
        .granted = *cap,
        .signals_all = wish->sq_sig_all,
        .requests = calloc(cap->max_send_wr, sizeof *qp->requests),
    };
    lock();
    /* A number is used again as soon as it is free. */
    struct pair *pair = fabric->pairs;
    while (pair->exists)
        if (++pair == fabric->pairs + MOST_PAIRS) misuse("too many queue pairs");
    *pair = (struct pair){
        .exists = true,
        .shares_receives = wish->srq,
        .process = getpid(),
        .node = our_node,
        .rail = context->rail,
        .domain = pd->handle,
        .events = context->events,
        .serial = ++fabric->last_serial,
        .handle = &qp->verbs,
        .receives = wish->srq ? ((struct srq *)wish->srq)->shared : make_receive_queue(cap->max_recv_wr),
        .receive_completions = (char *)((struct cq *)wish->recv_cq)->shared - (char *)fabric,
    };
    qp->shared = pair;
    qp->verbs.qp_num = number_of(pair);
    our_pairs[pair - fabric->pairs] = qp;
    count_user(&qp->verbs, 1);
    unlock();
    return &qp->verbs;
}

/* core/verbs.c, qp_state_table. The model has no optional attributes, and no way back to RESET. */
static bool is_transition(enum ibv_qp_state from, enum ibv_qp_state to, int mask) {
    static const int required[] = {
        [IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        [IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                        IBV_QP_MIN_RNR_TIMER,
        [IBV_QPS_RTS] = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC,
    };
    if (to == IBV_QPS_ERR) return from != IBV_QPS_RESET && mask == IBV_QP_STATE;
    return to == from + 1 && to <= IBV_QPS_RTS && mask == (IBV_QP_STATE | required[to]);
}

/* core/verbs.c, rdma_check_ah_attr. */
static bool is_address(const struct pair *pair, const struct ibv_ah_attr *address) {
    struct ibv_gid_entry source;
    if (address->port_num != 1) return false;
    return address->is_global ? find_gid(pair->node, pair->rail, address->grh.sgid_index, &source) : !IS_ROCE;
}

static int modify(struct qp *qp, const struct ibv_qp_attr *wish, int mask) {
    struct ibv_qp_attr *ours = &qp->shared->attributes;
    if (!is_transition(ours->qp_state, wish->qp_state, mask)) return EINVAL;
    switch (wish->qp_state) {
    case IBV_QPS_INIT:
        if (wish->port_num != 1 || wish->pkey_index >= partitions) return EINVAL;
        ours->pkey_index = wish->pkey_index;
        ours->qp_access_flags = wish->qp_access_flags;
        break;
    case IBV_QPS_RTR:
        if (!is_address(qp->shared, &wish->ah_attr) || wish->max_dest_rd_atomic > MAX_READS_IN) return EINVAL;
        if (wish->path_mtu < IBV_MTU_256 || wish->path_mtu > IBV_MTU_4096) return EINVAL;
        if (REFUSES_LARGER_MTU && 128 << wish->path_mtu > ACTIVE_MTU) return EINVAL;
        ours->ah_attr = wish->ah_attr;
        ours->path_mtu = wish->path_mtu;
        ours->dest_qp_num = wish->dest_qp_num;
        ours->rq_psn = wish->rq_psn;
        ours->max_dest_rd_atomic = wish->max_dest_rd_atomic;
        ours->min_rnr_timer = wish->min_rnr_timer;
        break;
    case IBV_QPS_RTS:
        if (wish->max_rd_atomic > MAX_READS_OUT) return EINVAL;
        if (wish->timeout > 31 || wish->retry_cnt > 7 || wish->rnr_retry > 7) misuse("a count does not fit its field");
        ours->timeout = wish->timeout;
        ours->retry_cnt = wish->retry_cnt;
        ours->rnr_retry = wish->rnr_retry;
        ours->sq_psn = wish->sq_psn;
        ours->max_rd_atomic = wish->max_rd_atomic;
        break;
    default:
        if (FLUSHES_LATE_WORK || ours->qp_state != IBV_QPS_ERR) {
            fail_pair(qp->shared);
            flush_sends(qp, true);
        }
    }
    qp->verbs.state = ours->qp_state = wish->qp_state;
    return 0;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *wish, int mask) {
    lock();
    int error = modify((struct qp *)qp, wish, mask);
    unlock();
    return error;
}

int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode operation, uint32_t flags) {
    return WRITES_IN_ORDER && qp->state == IBV_QPS_RTS;
}

/* Wiped completions keep their entries until a poll passes them. */
static void wipe_completions(struct qp *qp, struct ibv_cq *cq) {
    struct ring *ring = &((struct cq *)cq)->shared->ring;
    struct receive_queue *receives = at(qp->shared->receives);
    for (uint64_t position = ring->taken; position < ring->added; position++) {
        struct completion *completion = entry(ring, position);
        if (completion->is_wiped || completion->wc.qp_num != qp->verbs.qp_num) continue;
        completion->is_wiped = true;
        if (completion->is_receive && WIPING_FREES_PLACES) receives->places_in_use--;
    }
}

int ibv_destroy_qp(struct ibv_qp *verbs) {
    struct qp *qp = (struct qp *)verbs;
    for (lock(); verbs->events_completed; lock()) {
        unlock();
        sched_yield();
    }
    wipe_completions(qp, verbs->send_cq);
    wipe_completions(qp, verbs->recv_cq);
    count_user(verbs, -1);
    our_pairs[qp->shared - fabric->pairs] = NULL;
    qp->shared->exists = false;
    unlock();
    free(qp->requests);
    free(qp);
    return 0;
}
