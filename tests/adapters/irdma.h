/* Intel E810 in RoCE mode, as read from rdma-core 56.1 (providers/irdma) and Linux 6.12
 * (drivers/infiniband/hw/irdma). */

#define DEVICE_PREFIX "irdma"

/* hw/irdma/verbs.c, irdma_roce_port_immutable: RoCE v2 only. */
#define IS_ROCE 1
#define HAS_ROCE_V1 0
/* hw/irdma/verbs.c, irdma_query_pkey. */
#define PARTITION_KEYS {0xffff}
/* hw/irdma/verbs.c, irdma_query_port, with IRDMA_MAX_OUTBOUND_MSG_SIZE and frames of 1,500 bytes. */
#define GID_TABLE 32
#define MAX_MESSAGE 2147483647
#define ACTIVE_MTU 1024
/* hw/irdma/verbs.c, irdma_modify_qp_roce, takes any MTU. The network then loses the packets. */
#define REFUSES_LARGER_MTU 0

/* hw/irdma/ctrl.c, irdma_sc_dev_init, with the constants of defs.h and user.h. */
#define MAX_QUEUE_DEPTH 4063
#define MAX_SCATTER 13
#define MAX_COMPLETIONS 1048574
/* hw/irdma/verbs.c, irdma_query_device, leaves max_srq at zero and sets no IBK_ON_DEMAND_PAGING. */
#define MAX_SHARED_RECEIVES 0
#define HAS_ON_DEMAND_PAGING 0
/* hw/irdma/icrdma_hw.c, icrdma_init_hw. irdma_modify_qp_roce refuses more. */
#define MAX_READS_IN 127
#define MAX_READS_OUT 255
/* providers/irdma/umain.c has no query_qp_data_in_order among its operations. */
#define WRITES_IN_ORDER 0

/* providers/irdma/uverbs.c, irdma_ucreate_qp, refuses more, and grants only what is asked for. */
#define MAX_INLINE 101
#define GRANTED_INLINE(wish) (wish)
/* providers/irdma/uk.c, irdma_get_wqe_shift and irdma_get_sqdepth: 258 quanta are reserved. */
#define QUANTA(inline_wish) ((inline_wish) <= 39 ? 2 : 4)
#define SEND_DEPTH(wish, inline_wish) ((power_of_two((wish) * QUANTA(inline_wish) + 258) - 258) / QUANTA(inline_wish))
/* providers/irdma/uk.c, irdma_get_rqdepth: one is reserved. */
#define RECEIVE_DEPTH(wish) (power_of_two((wish) + 1) - 1)
#define SHARED_DEPTH(wish) 0
/* providers/irdma/uverbs.c, ucreate_cq: the further entries are for the adapter's own use. */
#define COMPLETION_DEPTH(wish) (wish)
#define REFUSAL_SETS_ERRNO 1

/* providers/irdma/uverbs.c, irdma_udestroy_qp, wipes the pair's completions. */
#define WIPING_FREES_PLACES 1
/* providers/irdma/uverbs.c, irdma_upost_send and irdma_upost_recv: work that is posted after a pair
 * has failed may never complete, unless the program itself had moved the pair to the error state. */
#define FLUSHES_LATE_WORK 0
#define ANNOUNCES_LATE_FLUSH 1
/* hw/irdma/cm.c, irdma_cm_disconn_true: a pair that runs out of retries raises an event too. */
#define REPORTS_EVERY_FAILURE 1

/* providers/irdma/umain.c, irdma_uctx_ops, has no alloc_td. */
#define HAS_THREAD_DOMAINS 0
