//! Settings for buffers in GPU memory.

use super::Bytes;

settings! {
    /// Take buffers in CUDA's memory. Without it, the driver is never opened or asked.
    CUDA: bool = "1";
    /// Copy from GPU to GPU on a node, by CUDA IPC.
    CUDA_IPC: bool = "1";
    /// Let neighbours map the program's own allocations. Without it, they map only our buffer.
    CUDA_IPC_DIRECT: bool = "1";
    /// Let RDMA adapters read and write GPU memory, where they can.
    CUDA_RDMA: bool = "1";
    /// The size of our buffer on each GPU in use, for staging and for collectives.
    CUDA_STAGING: Bytes = "64M";
    /// The longest message from a GPU that passes through the host before it is matched.
    CUDA_EAGER_LIMIT: Bytes = "32K";
}
