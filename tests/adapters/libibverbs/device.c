/* Devices, their ports and addresses, and their events. */
#include "fabric.h"
#include <endian.h>
#undef ibv_get_device_list
#undef ibv_query_port

enum { COMPLETION_VECTORS = 4, LINK_UP = 5, LOOPBACK_INTERFACE = 1 };

const uint16_t partition_keys[] = PARTITION_KEYS;
const unsigned partitions = sizeof partition_keys / sizeof *partition_keys;

static struct ibv_device devices[RAILS] = {
    {.node_type = IBV_NODE_CA, .transport_type = IBV_TRANSPORT_IB, .name = DEVICE_PREFIX "0"},
    {.node_type = IBV_NODE_CA, .transport_type = IBV_TRANSPORT_IB, .name = DEVICE_PREFIX "1"},
};

static unsigned rail_of(struct ibv_context *context) { return context_of(context)->rail; }

uint16_t lid_of(unsigned node, unsigned rail) { return IS_ROCE ? 0 : rail << 8 | node; }

/* Each rail is a subnet. On RoCE, the link-local address precedes the IPv4 one, and v1 precedes v2.
 * The addresses are only names: no packet is ever sent to them. */
bool find_gid(unsigned node, unsigned rail, unsigned index, struct ibv_gid_entry *entry) {
    unsigned versions = 1 + HAS_ROCE_V1;
    *entry = (struct ibv_gid_entry){.gid_index = index, .port_num = 1};
    if (!IS_ROCE) {
        entry->gid = (union ibv_gid){{0xfe, 0xc0, [7] = rail, [15] = node}};
        return index == 0;
    }
    entry->gid = index < versions ? (union ibv_gid){{0xfe, 0x80, [14] = rail, node}}
                                  : (union ibv_gid){{[10] = 0xff, 0xff, 198, 18, rail, node}};
    entry->gid_type = HAS_ROCE_V1 && index % 2 == 0 ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2;
    entry->ndev_ifindex = LOOPBACK_INTERFACE;
    return index < 2 * versions;
}

struct ibv_device **ibv_get_device_list(int *count) {
    static struct ibv_device *list[] = {&devices[0], &devices[1], NULL};
    if (count) *count = RAILS;
    return list;
}

void ibv_free_device_list(struct ibv_device **list) {}

struct ibv_context *ibv_open_device(struct ibv_device *device) {
    join_fabric();
    struct context *context = calloc(1, sizeof *context);
    context->rail = device - devices;
    context->extended.sz = sizeof context->extended;
    context->extended.context = (struct ibv_context){.device = device, .ops = operations, .cmd_fd = -1,
        .async_fd = make_fifo(&context->events), .num_comp_vectors = COMPLETION_VECTORS,
        .abi_compat = __VERBS_ABI_IS_EXTENDED};
    if (HAS_THREAD_DOMAINS) offer_thread_domains(&context->extended);
    return &context->extended.context;
}

int ibv_close_device(struct ibv_context *context) {
    close(context->async_fd);
    free(context_of(context));
    return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *limits) {
    *limits = (struct ibv_device_attr){
        .node_guid = htobe64(rail_of(context) << 8 | our_node),
        .max_mr_size = UINT64_MAX,
        .max_qp = MOST_PAIRS,
        .max_qp_wr = MAX_QUEUE_DEPTH,
        .max_sge = MAX_SCATTER,
        .max_sge_rd = MAX_SCATTER,
        .max_cqe = MAX_COMPLETIONS,
        .max_mr = MOST_REGIONS,
        .max_qp_rd_atom = MAX_READS_IN,
        .max_qp_init_rd_atom = MAX_READS_OUT,
        .max_srq = MAX_SHARED_RECEIVES ? MOST_PAIRS : 0,
        .max_srq_wr = MAX_SHARED_RECEIVES,
        .max_srq_sge = MAX_SHARED_RECEIVES ? MAX_SCATTER : 0,
        .max_pkeys = partitions,
        .phys_port_cnt = 1,
    };
    return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attributes) {
    if (port != 1) return EINVAL;
    struct ibv_port_attr all = {
        .state = IBV_PORT_ACTIVE,
        .max_mtu = IBV_MTU_4096,
        .active_mtu = __builtin_ctz(ACTIVE_MTU / 128),
        .gid_tbl_len = GID_TABLE,
        .max_msg_sz = MAX_MESSAGE,
        .pkey_tbl_len = partitions,
        .lid = lid_of(our_node, rail_of(context)),
        .phys_state = LINK_UP,
        .link_layer = IS_ROCE ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND,
        .flags = IS_ROCE ? IBV_QPF_GRH_REQUIRED : 0,
    };
    /* The exported function knows the structure only up to `flags`. */
    memcpy(attributes, &all, offsetof(struct ibv_port_attr, port_cap_flags2));
    return 0;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *key) {
    if (port != 1 || (unsigned)index >= partitions) return errno = EINVAL, -1;
    *key = htobe16(partition_keys[index]);
    return 0;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index, struct ibv_gid_entry *entry,
                      uint32_t flags, size_t size) {
    if (port != 1 || index >= GID_TABLE || flags || size < sizeof *entry) return EINVAL;
    return find_gid(our_node, rail_of(context), index, entry) ? 0 : ENODATA;
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event) {
    struct event next;
    while (read(context->async_fd, &next, sizeof next) == sizeof next) {
        lock();
        struct pair *pair = &fabric->pairs[next.pair];
        bool is_wanted = !next.serial || (pair->exists && pair->serial == next.serial);
        /* It counts the events that are yet to be acknowledged, and ibv_destroy_qp waits for them. */
        if (is_wanted && next.serial) pair->handle->events_completed++;
        unlock();
        if (is_wanted) return *event = next.event, 0;
    }
    return -1;
}

void ibv_ack_async_event(struct ibv_async_event *event) {
    if (event->event_type == IBV_EVENT_CQ_ERR) return;
    lock();
    event->element.qp->events_completed--;
    unlock();
}

const char *ibv_event_type_str(enum ibv_event_type type) {
    return type == IBV_EVENT_CQ_ERR ? "a completion queue has overflowed" : "a queue pair has failed";
}

const char *ibv_wc_status_str(enum ibv_wc_status status) {
    return status == IBV_WC_RETRY_EXC_ERR ? "the retries have run out" : "the work has failed";
}

int ibv_fork_init(void) { return 0; }

enum ibv_fork_status ibv_is_fork_initialized(void) { return IBV_FORK_UNNEEDED; }
