/* Broadcom NetXtreme-E, as read from rdma-core 56.1 (providers/bnxt_re) and Linux 6.12
 * (drivers/infiniband/hw/bnxt_re). The driver takes some limits from the firmware. For those, the
 * value is the driver's own ceiling, or else is assumed. */

#define DEVICE_PREFIX "bnxt_re"

/* hw/bnxt_re/ib_verbs.c, bnxt_re_get_port_immutable: each address has a v1 and a v2 GID. */
#define IS_ROCE 1
#define HAS_ROCE_V1 1
/* hw/bnxt_re/ib_verbs.c, bnxt_re_query_pkey. */
#define PARTITION_KEYS {0xffff}
/* hw/bnxt_re/qplib_sp.c, bnxt_qplib_get_dev_attr. */
#define GID_TABLE 256
/* hw/bnxt_re/ib_verbs.c, bnxt_re_query_port, with frames of 1,500 bytes. */
#define MAX_MESSAGE 1073741824
#define ACTIVE_MTU 1024
/* hw/bnxt_re/ib_verbs.c, bnxt_re_modify_qp. */
#define REFUSES_LARGER_MTU 1

/* hw/bnxt_re/qplib_sp.c, bnxt_qplib_get_dev_attr: the lower of its two modes of requests. */
#define MAX_QUEUE_DEPTH 4351
#define MAX_SCATTER 6
#define MAX_COMPLETIONS 1048575
#define MAX_READS_IN 126
#define MAX_READS_OUT 126
/* As above: assumed. */
#define MAX_SHARED_RECEIVES 65534
/* hw/bnxt_re/ib_verbs.c, bnxt_re_query_device, sets no IBK_ON_DEMAND_PAGING. */
#define HAS_ON_DEMAND_PAGING 0
/* providers/bnxt_re/main.c has no query_qp_data_in_order among its operations. */
#define WRITES_IN_ORDER 0

/* providers/bnxt_re/verbs.c, bnxt_re_check_qp_limits. */
#define MAX_INLINE 96
/* hw/bnxt_re/ib_verbs.c, bnxt_re_setup_swqe_size, for requests of a fixed size. */
#define GRANTED_INLINE(wish) ((wish) ? 96 : 0)
/* providers/bnxt_re/main.h, bnxt_re_init_depth: with a recent kernel, nothing is rounded up. */
#define SEND_DEPTH(wish, inline_wish) (wish)
#define RECEIVE_DEPTH(wish) (wish)
#define SHARED_DEPTH(wish) (wish)
/* providers/bnxt_re/verbs.c, bnxt_re_create_cq, doubles it only to put off its doorbells. */
#define COMPLETION_DEPTH(wish) (wish)
/* providers/bnxt_re/verbs.c, __bnxt_re_create_qp, returns NULL for a limit and leaves errno alone. */
#define REFUSAL_SETS_ERRNO 0

/* providers/bnxt_re/verbs.c, bnxt_re_cleanup_cq and bnxt_re_poll_one: destroying a pair wipes its
 * completions, and their places in the shared receive queue are lost for good. */
#define WIPING_FREES_PLACES 0
/* providers/bnxt_re/verbs.c, bnxt_re_poll_flush_wcs: the provider makes up the completions of a
 * failed pair during a poll, so no notification announces those of work that is posted later. */
#define FLUSHES_LATE_WORK 1
#define ANNOUNCES_LATE_FLUSH 0
#define REPORTS_EVERY_FAILURE 0

/* providers/bnxt_re/main.c, bnxt_re_cntx_ops, has no alloc_td. */
#define HAS_THREAD_DOMAINS 0
