/* NVIDIA ConnectX on InfiniBand, as read from rdma-core 56.1 (providers/mlx5) and Linux 6.12
 * (drivers/infiniband/hw/mlx5). The driver takes some limits from the firmware. For those, the
 * place is where it does so, and the value is assumed. */

#define DEVICE_PREFIX "mlx5_"

/* hw/mlx5/main.c, get_core_cap_flags: the firmware chooses. The other two models cover RoCE. */
#define IS_ROCE 0
#define HAS_ROCE_V1 0
/* hw/mlx5/qp.c, mlx5_ib_modify_qp, refuses an index past the table. The subnet manager fills it in,
 * and this one has put a limited membership first. */
#define PARTITION_KEYS {0x7fff, 0xffff}
/* hw/mlx5/main.c, mlx5_query_hca_port: assumed. */
#define GID_TABLE 8
#define MAX_MESSAGE 1073741824
#define ACTIVE_MTU 4096
#define REFUSES_LARGER_MTU 0

/* hw/mlx5/main.c, mlx5_ib_query_device: assumed. */
#define MAX_QUEUE_DEPTH 32768
#define MAX_SCATTER 30
#define MAX_COMPLETIONS 4194303
#define MAX_SHARED_RECEIVES 32767
/* As above. hw/mlx5/qp.c, validate_rd_atomic, refuses more. */
#define MAX_READS_IN 16
#define MAX_READS_OUT 16
/* hw/mlx5/main.c, mlx5_ib_query_device, sets IBK_ON_DEMAND_PAGING. */
#define HAS_ON_DEMAND_PAGING 1
/* providers/mlx5/verbs.c, mlx5_query_qp_data_in_order: the firmware may promise it, and here does. */
#define WRITES_IN_ORDER 1

/* providers/mlx5/verbs.c, mlx5_calc_send_wqe and _sq_overhead: a request takes blocks of 64 bytes,
 * of which 192 bytes are set aside and 4 precede inline data. Its limit of 1,024 is assumed. */
#define MAX_INLINE 828
#define REQUEST_SIZE(inline_wish) (((inline_wish) + 196 + 63) / 64 * 64)
/* providers/mlx5/verbs.c, mlx5_calc_sq_size: it grants whatever fits in the rounded sizes. */
#define GRANTED_INLINE(wish) (REQUEST_SIZE(wish) - 196)
#define SEND_DEPTH(wish, inline_wish) (power_of_two((wish) * REQUEST_SIZE(inline_wish)) / REQUEST_SIZE(inline_wish))
/* providers/mlx5/verbs.c, mlx5_calc_rq_size. */
#define RECEIVE_DEPTH(wish) power_of_two(wish)
/* providers/mlx5/srq.c, mlx5_alloc_srq_buf. */
#define SHARED_DEPTH(wish) (power_of_two((wish) + 1) - 1)
/* providers/mlx5/verbs.c, create_cq. */
#define COMPLETION_DEPTH(wish) (power_of_two((wish) + 1) - 1)
#define REFUSAL_SETS_ERRNO 1

/* providers/mlx5/cq.c, free_res_cqe: destroying a pair wipes its completions, and frees their
 * places in the shared receive queue. */
#define WIPING_FREES_PLACES 1
/* providers/mlx5/qp.c, _mlx5_post_send, hands work to the adapter even after the pair has failed.
 * That the adapter flushes it, with a notification and no event, is the rule of verbs. */
#define FLUSHES_LATE_WORK 1
#define ANNOUNCES_LATE_FLUSH 1
#define REPORTS_EVERY_FAILURE 0

/* providers/mlx5/verbs.c, mlx5_alloc_td, and mlx5.h, mlx5_spinlock_init_pd. */
#define HAS_THREAD_DOMAINS 1
