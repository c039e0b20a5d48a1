//! Point-to-point communication and requests.

use ferrule_tests::*;

fn suite(ranks: u32, seed: &str) -> Job {
    mpiexec(ranks, compile("p2p/suite.c")).arg(seed)
}

#[test]
fn the_suite_passes_on_shared_memory() {
    suite(2, "1").succeeds().prints("ok");
    suite(5, "2").arg("300000").succeeds().prints("ok");
}

#[test]
fn the_suite_passes_without_kernel_copy() {
    suite(2, "3").env("FERRULE_KERNEL_COPY", "0").succeeds().prints("ok");
}

#[test]
fn the_suite_passes_on_tcp() {
    suite(3, "4").env("FERRULE_TRANSPORTS", "tcp").succeeds().prints("ok");
}

#[test]
fn the_suite_passes_in_a_world_of_one() {
    suite(1, "5").arg("300000").succeeds().prints("ok");
}

#[test]
fn the_suite_passes_when_senders_are_throttled() {
    suite(3, "6").arg("300000").env("FERRULE_UNEXPECTED_LIMIT", "16K").succeeds().prints("ok");
}

#[test]
fn long_messages_are_right_in_memory_from_alloc_mem() {
    let program = compile("p2p/alloc_mem.c");
    for is_direct in ["1", "0"] {
        mpiexec(2, &program).env("FERRULE_KERNEL_COPY", is_direct).succeeds().prints("ok");
    }
}

#[test]
fn requests_follow_the_standard() {
    for transport in ["shm", "tcp"] {
        let job = mpiexec(2, compile("p2p/requests.c"));
        job.env("FERRULE_TRANSPORTS", transport).succeeds().prints("ok");
    }
}

#[test]
fn a_buffer_for_one_message_is_free_once_that_is_received() {
    for transport in ["shm", "tcp"] {
        let job = mpiexec(2, compile("p2p/buffer_reuse.c"));
        job.env("FERRULE_TRANSPORTS", transport).succeeds().prints("ok");
    }
}

#[test]
fn short_data_is_read_when_an_operation_starts() {
    for (ranks, transport) in [(3, "shm"), (8, "shm"), (5, "tcp")] {
        let job = mpiexec(ranks, compile("p2p/early_reuse.c"));
        job.env("FERRULE_TRANSPORTS", transport).succeeds().prints("ok");
    }
}

#[test]
fn an_open_link_hides_no_mistake() {
    mpiexec(2, compile("p2p/open_link.c")).succeeds().prints("ok");
}

#[test]
fn the_end_of_a_burst_arrives_while_its_sender_computes() {
    mpiexec(2, compile("p2p/burst.c")).env("FERRULE_TRANSPORTS", "tcp").succeeds();
}

mod slow {
    use super::*;

    #[test]
    fn a_message_beyond_4_gib_arrives_whole() {
        for transport in ["shm", "tcp"] {
            let job = mpiexec(2, compile("p2p/huge.c"));
            job.env("FERRULE_TRANSPORTS", transport).succeeds().prints("ok");
        }
    }
}
