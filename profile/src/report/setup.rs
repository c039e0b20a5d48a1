//! Finds what is slow in the way that a job was placed, connected or written.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_base::fold_ranges;

use super::finding::{Finding, Kind, and_others};
use super::ranks::{Records, by_host, mean, name};
use super::words::{self, count, number, percent, shortened};
use crate::record::Record;

/// A host is busy if its ranks have no processor for this share of their time, and so many seconds.
const BUSY_SHARE: f64 = 0.2;
const BUSY_SECONDS: f64 = 0.1;

/// The cache fails if it has so many misses, and they are over a quarter of its uses.
const MANY_REGISTRATIONS: u64 = 100;

const LONG_QUEUE: u64 = 1024;

pub fn find(records: &Records) -> impl Iterator<Item = Finding> {
    let checks = [shared_core, busy_host, tcp_within_host, tcp_for_rdma, registrations, unexpected];
    checks.into_iter().filter_map(|check| check(records))
}

/// The smallest set of processors to which more ranks are confined than it has, and those ranks.
fn crowd<'a>(host: &[&'a Record]) -> Option<(&'a [u32], Vec<u32>)> {
    let mut sets = BTreeMap::<&[u32], Vec<u32>>::new();
    for record in host.iter().filter(|it| !it.processors.is_empty()) {
        sets.entry(&record.processors).or_default().push(record.rank);
    }
    let confined_to = |set: &[u32]| {
        let inside =
            sets.iter().filter(|(it, _)| it.iter().all(|it| set.binary_search(it).is_ok()));
        Vec::from_iter(BTreeSet::from_iter(inside.flat_map(|(_, ranks)| ranks).copied()))
    };
    let crowds = sets.keys().map(|&set| (set, confined_to(set)));
    crowds.filter(|(set, ranks)| ranks.len() > set.len()).min_by_key(|(set, _)| set.len())
}

fn shared_core(records: &Records) -> Option<Finding> {
    let hosts = by_host(records);
    let crowds = hosts.iter().filter_map(|(host, all)| Some((host, all.len(), crowd(all)?)));
    let crowds = Vec::from_iter(crowds);
    let (host, all, (processors, ranks)) = crowds.iter().min_by_key(|it| it.2.0.len())?;
    let others = and_others(crowds.len(), "host");
    if ranks.len() == *all && processors.len() > 1 {
        let text = format!("The {all} ranks on {host} share {} cores.{others}", processors.len());
        let fix = "Run at most one rank for each core, or ask the scheduler for more cores.".into();
        return Some(Finding { kind: Kind::SharedCore, ranks: Vec::new(), text, fix });
    }
    let cores = if processors.len() == 1 { "core" } else { "cores" };
    let list = shortened(&fold_ranges(processors.iter().copied()), 40);
    let text = format!("On {host}, {} share {cores} {list}.{others}", words::ranks(ranks));
    let fix = "Give each rank a core of its own: look for taskset, numactl or OMP_PLACES in the job, and \
               see mpiexec's --bind-to or srun's --cpu-bind.";
    Some(Finding { kind: Kind::SharedCore, ranks: ranks.clone(), text, fix: fix.into() })
}

fn busy_host(records: &Records) -> Option<Finding> {
    let busy = by_host(records).into_iter().filter_map(|(host, all)| {
        let share = mean(all.iter().map(|it| it.share(it.run_delay)));
        let is_busy =
            share >= BUSY_SHARE && mean(all.iter().map(|it| it.run_delay)) >= BUSY_SECONDS;
        (is_busy && crowd(&all).is_none()).then_some((host, share))
    });
    let busy = Vec::from_iter(busy);
    let (host, share) = busy.iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
    let text = format!(
        "On {host}, other threads kept the ranks off their cores for {} of the time.{}",
        percent(*share),
        and_others(busy.len(), "host")
    );
    let fix = "Lower OMP_NUM_THREADS to the cores of one rank, or run where no other job does.";
    Some(Finding { kind: Kind::BusyHost, ranks: Vec::new(), text, fix: fix.into() })
}

/// The first pair of ranks that TCP joins and that is `wanted`.
fn tcp_pair(records: &Records, wanted: fn(&Record, &Record) -> bool) -> Option<[&Record; 2]> {
    records.values().find_map(|record| {
        let mut peers = record.library.links.get("tcp")?.iter().filter_map(|it| records.get(it));
        Some([record, peers.find(|peer| wanted(record, peer))?])
    })
}

fn allow(pair: [&Record; 2], transport: &str) -> bool {
    pair.iter().all(|it| it.library.transports.iter().any(|allowed| allowed == transport))
}

fn tcp_within_host(records: &Records) -> Option<Finding> {
    let pair @ [first, second] = tcp_pair(records, |first, second| first.host == second.host)?;
    let ranks = vec![first.rank, second.rank];
    let text =
        format!("On {}, {} use TCP instead of shared memory.", first.host, words::ranks(&ranks));
    let fix = match allow(pair, "shm") {
        true => {
            "Run the ranks of a host in one network namespace, as with a container's --network=host."
        }
        false => "Add shm to FERRULE_TRANSPORTS on every rank, or unset it.",
    };
    Some(Finding { kind: Kind::TcpWithinHost, ranks, text, fix: fix.into() })
}

fn tcp_for_rdma(records: &Records) -> Option<Finding> {
    let pair @ [first, second] = tcp_pair(records, |first, second| {
        first.host != second.host
            && (first.library.has_rdma_device || second.library.has_rdma_device)
    })?;
    let devices = match pair.iter().find(|it| !it.library.has_rdma_device) {
        Some(without) => format!("as {} has no RDMA device", without.host),
        None => "although both hosts have RDMA devices".to_owned(),
    };
    let text = format!("TCP joins {} and {}, {devices}.", name(first), name(second));
    let fix = match allow(pair, "verbs") {
        true => "Run `mpiexec ferrule-info --check` on these hosts, which says why RDMA fails.",
        false => "Add verbs to FERRULE_TRANSPORTS on every rank, or unset it.",
    };
    let ranks = vec![first.rank, second.rank];
    Some(Finding { kind: Kind::TcpInsteadOfRdma, ranks, text, fix: fix.into() })
}

fn registrations(records: &Records) -> Option<Finding> {
    let misses = |record: &&Record| record.library.registrations;
    let missing = records.values().filter(|it| {
        misses(it) >= MANY_REGISTRATIONS && misses(it) > it.library.registration_hits / 3
    });
    let missing = Vec::from_iter(missing);
    let worst = missing.iter().copied().max_by_key(misses)?;
    let text = format!(
        "The registration cache missed {} times in {} RDMA transfers of {}.{}",
        number(misses(&worst)),
        number(misses(&worst).saturating_add(worst.library.registration_hits)),
        name(worst),
        and_others(missing.len(), "rank")
    );
    let fix = "Reuse long buffers instead of freeing them. If the program does, raise \
               FERRULE_VERBS_CACHE_LIMIT, and see whether `ferrule-info --check` finds the cache working.";
    Some(Finding { kind: Kind::RegistrationMisses, ranks: vec![worst.rank], text, fix: fix.into() })
}

fn unexpected(records: &Records) -> Option<Finding> {
    let long =
        Vec::from_iter(records.values().filter(|it| it.library.unexpected_peak >= LONG_QUEUE));
    let worst = long.iter().max_by_key(|it| it.library.unexpected_peak)?;
    let text = format!(
        "The unexpected queue of {} grew past {} that had come before their receives.{}",
        name(worst),
        count(worst.library.unexpected_peak as usize, "message"),
        and_others(long.len(), "rank")
    );
    let fix = "Post the receives earlier with MPI_Irecv, or send fewer and longer messages. Each early \
               one is copied once more, and takes memory.";
    Some(Finding { kind: Kind::UnexpectedQueue, ranks: vec![worst.rank], text, fix: fix.into() })
}
