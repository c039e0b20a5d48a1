//! The ways that this node has for data in GPU memory.

use std::path::Path;

use ferrule_base::settings::cuda::{CUDA_IPC, CUDA_RDMA};
use ferrule_cuda::survey::{Gpu, Survey, start_and_survey};

pub fn describe() -> String {
    let Survey { version, gpus } = match start_and_survey() {
        Ok(survey) => survey,
        Err(cause) => return format!("GPU memory: none here ({cause})\n"),
    };
    let lines = gpus.iter().enumerate().map(|(number, gpu)| {
        let Gpu { name, bus_id, .. } = gpu;
        let (on_node, between_nodes) = (on_node(gpu), between_nodes(gpu));
        format!("  GPU {number}, {name} at {bus_id}\n    on this node: {on_node}\n    between nodes: {between_nodes}\n")
    });
    format!("GPU memory: CUDA {version}\n") + &lines.collect::<String>()
}

fn on_node(gpu: &Gpu) -> String {
    let peers = Vec::from_iter(gpu.peers.iter().map(|peer| format!(", GPU {peer}"))).concat();
    match gpu.has_ipc && *CUDA_IPC.get() {
        true => format!("CUDA IPC to this GPU{peers}; otherwise through pinned memory"),
        false => "through pinned memory".to_owned(),
    }
}

fn between_nodes(gpu: &Gpu) -> &'static str {
    let has = |path: &str| Path::new(path).exists();
    let has_adapter =
        std::fs::read_dir("/sys/class/infiniband").is_ok_and(|mut it| it.next().is_some());
    match () {
        () if !has_adapter => "through pinned memory, since there is no RDMA adapter",
        () if !CUDA_RDMA.get() => "through pinned memory, since FERRULE_CUDA_RDMA is off",
        () if gpu.has_dma_buf => "GPUDirect RDMA by dma-buf, if the adapter takes it",
        () if gpu.has_rdma
            && (has("/sys/module/nvidia_peermem") || has("/sys/module/nv_peer_mem")) =>
        {
            "GPUDirect RDMA by peer memory"
        }
        () if gpu.has_rdma => "through pinned memory; load nvidia_peermem for GPUDirect RDMA",
        () => "through pinned memory, since this GPU has no GPUDirect RDMA",
    }
}
