/* Protection domains and memory regions. The checks are those of the kernel's verbs layer, which all
 * adapters share: ib_check_mr_access in include/rdma/ib_verbs.h, and ib_umem_get in core/umem.c. */
#include "fabric.h"
#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

struct mr {
    struct ibv_mr verbs;
    size_t pinned;
};

static size_t pinned;

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) {
    struct domain *domain = calloc(1, sizeof *domain);
    lock();
    domain->verbs = (struct ibv_pd){.context = context, .handle = ++fabric->last_serial};
    unlock();
    return &domain->verbs;
}

int ibv_dealloc_pd(struct ibv_pd *pd) {
    struct domain *domain = (struct domain *)pd;
    if (domain->users) misuse("a protection domain is freed while it is in use");
    lock();
    if (domain->protection) domain->protection->users--, domain->threads->parents--;
    unlock();
    free(pd);
    return 0;
}

static struct ibv_td *alloc_thread_domain(struct ibv_context *context, struct ibv_td_init_attr *wish) {
    if (wish->comp_mask) return refuse(EINVAL);
    if (getenv("ADAPTER_TELL_THREAD_DOMAINS")) puts("a thread domain");
    struct thread_domain *domain = calloc(1, sizeof *domain);
    domain->verbs.context = context;
    return &domain->verbs;
}

static int free_thread_domain(struct ibv_td *domain) {
    if (((struct thread_domain *)domain)->parents) misuse("a thread domain is freed while it is in use");
    free(domain);
    return 0;
}

static struct ibv_pd *alloc_parent_domain(struct ibv_context *context, struct ibv_parent_domain_init_attr *wish) {
    if (!wish->pd || !wish->td || wish->comp_mask) return refuse(EINVAL);
    struct domain *parent = malloc(sizeof *parent);
    *parent = (struct domain){{context, wish->pd->handle}, 0, (struct domain *)wish->pd, (struct thread_domain *)wish->td};
    lock();
    parent->protection->users++, parent->threads->parents++;
    unlock();
    return &parent->verbs;
}

void offer_thread_domains(struct verbs_context *context) {
    context->alloc_td = alloc_thread_domain;
    context->dealloc_td = free_thread_domain;
    context->alloc_parent_domain = alloc_parent_domain;
}

static size_t pinning_limit(void) {
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[2] = {0};
    struct rlimit limit;
    syscall(SYS_capget, &header, sets);
    getrlimit(RLIMIT_MEMLOCK, &limit);
    return sets[0].effective & 1 << CAP_IPC_LOCK ? SIZE_MAX : limit.rlim_cur;
}

/* Faults the pages in, as pinning does. A kernel before 5.14 has no such advice. */
static bool can_pin(uintptr_t start, size_t length, bool writes) {
    int advice = writes ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
    return madvise((void *)start, length, advice) == 0 || madvise(fabric, 1, advice) != 0;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova, unsigned access) {
    const unsigned changes = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
    uintptr_t page = getpagesize(), start = (uintptr_t)address / page * page;
    size_t span = 0;
    if (iova != (uintptr_t)address) misuse("the model has no addresses but the process's own");
    if (access & changes && !(access & IBV_ACCESS_LOCAL_WRITE)) return refuse(EINVAL);
    if (!(access & IBV_ACCESS_ON_DEMAND)) {
        span = ((uintptr_t)address + length + page - 1) / page * page - start;
        if (length == 0 || span < length) return refuse(EINVAL);
        if (!can_pin(start, span, access & IBV_ACCESS_LOCAL_WRITE)) return refuse(EFAULT);
    } else if (!HAS_ON_DEMAND_PAGING) {
        return refuse(EOPNOTSUPP);
    }

    size_t limit = pinning_limit();
    uint32_t key = 0;
    unsigned index = 0;
    lock();
    while (index < MOST_REGIONS && fabric->regions[index].key) index++;
    if (index < MOST_REGIONS && pinned + span <= limit) {
        key = (++fabric->last_serial % 0xffff + 1) * MOST_REGIONS + index;
        fabric->regions[index] = (struct region){key, pd->handle, access, iova, length};
        pinned += span;
        ((struct domain *)pd)->users++;
    }
    unlock();
    if (!key) return refuse(limit ? ENOMEM : EPERM);
    struct mr *mr = malloc(sizeof *mr);
    *mr = (struct mr){{pd->context, pd, address, length, .lkey = key, .rkey = key}, span};
    return &mr->verbs;
}

int ibv_dereg_mr(struct ibv_mr *mr) {
    lock();
    fabric->regions[mr->lkey % MOST_REGIONS].key = 0;
    pinned -= ((struct mr *)mr)->pinned;
    ((struct domain *)mr->pd)->users--;
    unlock();
    free(mr);
    return 0;
}
