//! Buffers in GPU memory, on the simulated driver. `tests/gpu` runs the same programs on a real one.

use ferrule_tests::*;

const EVERY_KIND: &str = "host,device,pool,virtual,managed,pinned";

fn on_gpus(ranks: u32, program: &str, kinds: &str) -> Job {
    let job = mpiexec(ranks, compile(program)).env("LD_LIBRARY_PATH", simulated_cuda());
    job.env("TEST_MEMORY", kinds).env("FERRULE_STATS", "1")
}

/// Of all ranks.
fn total(outcome: &Outcome, counter: &str) -> u64 {
    let values = outcome
        .stderr
        .split_whitespace()
        .filter_map(|word| word.strip_prefix(counter)?.strip_prefix('='));
    values.map(|value| value.parse::<u64>().unwrap()).sum()
}

fn messages(ranks: u32, kinds: &str) -> Job {
    on_gpus(ranks, "p2p/suite.c", kinds).args(["1", "1600000", "3"])
}

#[test]
fn messages_are_right_in_any_mix_of_memory() {
    let outcome = messages(3, EVERY_KIND).env("FERRULE_CUDA_STAGING", "1M").succeeds();
    assert!(total(&outcome, "cuda_ipc_received") > total(&outcome, "cuda_staged"), "{outcome}");
    messages(2, EVERY_KIND).env("FERRULE_TRANSPORTS", "tcp").succeeds().prints("ok");
    messages(1, EVERY_KIND).succeeds().prints("ok");
}

#[test]
fn what_the_driver_refuses_takes_the_next_way() {
    for (refused, has_ipc) in
        [("cuIpcGetMemHandle", false), ("cuIpcOpenMemHandle_v2", false), ("cuModuleLoadData", true)]
    {
        let job = on_gpus(2, "cuda/datatypes.c", "device").arg("12");
        let outcome = job.env("SIMULATED_CUDA_REFUSE", refused).succeeds();
        assert_eq!(total(&outcome, "cuda_ipc_received") > 0, has_ipc, "{outcome}");
    }
}

#[test]
fn memory_that_is_short_or_cannot_be_exported_is_staged() {
    let exchange = |kinds, mebibytes| {
        let job = on_gpus(2, "cuda/large.c", kinds).env("FERRULE_CUDA_STAGING", "256K");
        let outcome = job.env("SIMULATED_CUDA_MEMORY", mebibytes).succeeds();
        total(&outcome, "cuda_staged")
    };
    assert_eq!(exchange("device", "1000"), 0);
    assert!(exchange("device", "3") > 0 && exchange("pool,virtual", "1000") > 0);
}

#[test]
fn collectives_are_right_in_any_mix_of_memory() {
    on_gpus(3, "collective/data.c", EVERY_KIND).args(["0", "3", "9001"]).succeeds().prints("ok");
    on_gpus(3, "collective/data.c", "device").arg("66001").succeeds().prints("ok");
    let job = on_gpus(3, "collective/data.c", EVERY_KIND).args(["9001"]);
    job.env("FERRULE_TRANSPORTS", "tcp").succeeds().prints("ok");
}

#[test]
fn predefined_operations_agree_with_c() {
    for kinds in ["device", EVERY_KIND] {
        on_gpus(1, "collective/operations.c", kinds).succeeds();
    }
}

#[test]
fn datatypes_give_what_they_give_on_the_host() {
    on_gpus(2, "cuda/datatypes.c", EVERY_KIND).arg("30").succeeds().prints("ok");
    on_gpus(1, "cuda/datatypes.c", "device").arg("12").succeeds().prints("ok");
}

#[test]
fn every_access_works_on_every_window() {
    for (kinds, transports) in [("device", "shm"), (EVERY_KIND, "shm"), (EVERY_KIND, "tcp")] {
        let job = on_gpus(3, "window/suite.c", kinds).arg("20");
        job.env("FERRULE_TRANSPORTS", transports).succeeds().prints("ok");
    }
}

#[test]
fn files_are_read_and_written_through_any_view() {
    on_gpus(3, "file/views.c", EVERY_KIND).succeeds();
}

#[test]
fn contexts_lifetimes_and_errors_are_handled() {
    on_gpus(3, "cuda/behaviour.c", "").succeeds().prints("ok");
}

#[test]
fn the_tools_know_of_gpus() {
    let tool = |name| Job::new(name).env("LD_LIBRARY_PATH", simulated_cuda());
    let info = tool("ferrule-info").succeeds();
    assert!(
        info.stdout.contains("GPU 1, Simulated") && info.stdout.contains("CUDA IPC to"),
        "{info}"
    );
    let off = tool("ferrule-info").env("FERRULE_CUDA", "0").succeeds();
    assert!(off.stdout.contains("GPU memory: none here (FERRULE_CUDA is off)"), "{off}");
    let cases = ["cuda-latency:8,1M", "cuda-strided:64K", "cuda-stream:64K", "cuda-allreduce:512K"];
    tool("ferrule-bench").args(cases).args(["--rounds", "1", "--batches", "1"]).succeeds();
}
