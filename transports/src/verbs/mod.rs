//! RDMA through `libibverbs`.
