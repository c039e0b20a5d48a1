//! What can be measured, and the suites that group it.

use anyhow::{Context, Result, anyhow, ensure};
use ferrule_base::settings::{Bytes, Value, nearest};

/// Kernels count bytes in an `int`, and some keep a block for every rank.
const LARGEST: usize = 1 << 30;

/// How a kind of case is launched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launch {
    /// On the chosen number of ranks, with other such cases.
    Shared,
    /// The same, with the MPI told to use TCP.
    Tcp,
    /// The same, with the buffers on a GPU.
    Cuda,
    /// In a job of its own, of this many ranks.
    Alone(u32),
    /// The job itself is what is timed.
    Empty,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Kind {
    pub name: &'static str,
    pub kernel: &'static str,
    pub launch: Launch,
    pub sizes: &'static str,
    /// The size is bytes that one operation moves.
    pub has_bandwidth: bool,
    pub help: &'static str,
}

const fn kind(name: &'static str, sizes: &'static str, help: &'static str) -> Kind {
    Kind { name, kernel: name, launch: Launch::Shared, sizes, has_bandwidth: true, help }
}

const fn on_gpu(name: &'static str, kernel: &'static str, sizes: &'static str) -> Kind {
    kind(name, sizes, "the case without the prefix, in GPU memory").launched(Launch::Cuda, kernel)
}

const fn on_file(name: &'static str, help: &'static str) -> Kind {
    kind(name, "1K", help).without_bandwidth()
}

impl Kind {
    const fn launched(self, launch: Launch, kernel: &'static str) -> Self {
        Self { launch, kernel, ..self }
    }

    const fn alone(self, ranks: u32) -> Self {
        Self { launch: Launch::Alone(ranks), ..self }
    }

    const fn without_bandwidth(self) -> Self {
        Self { has_bandwidth: false, ..self }
    }

    /// It measures the machine, and so is the same under every MPI.
    pub fn is_floor(&self) -> bool {
        matches!(self.name, "cache-line" | "memcpy" | "socket")
    }
}

pub static KINDS: &[Kind] = &[
    kind("cache-line", "0", "floor: a flag from core to core"),
    kind("memcpy", "4K,64K,4M", "floor: one copy on one core"),
    kind("socket", "8,64K,4M", "floor: ping-pong on a bare loopback socket"),
    kind("latency", "8,4K,64K,4M", "ping-pong, one way"),
    kind("touched", "256K", "latency, with the data written before and read after"),
    kind("strided", "64K", "latency of every second double"),
    kind("stream", "8,64K,4M", "windows of 64 messages, per message; in pairs with more ranks"),
    kind("exchange", "8,64K,4M", "stream, in both directions at once"),
    kind("burst", "4096", "SIZE blocking sends of 8 bytes in a row, per message")
        .without_bandwidth(),
    kind("deep-posted", "4096", "SIZE posted receives matched in reverse, per message")
        .without_bandwidth(),
    kind("deep-unexpected", "4096", "SIZE waiting messages received in reverse, per message")
        .without_bandwidth(),
    kind("overlap", "1M", "a send beside 1 ns of computing for each byte").without_bandwidth(),
    kind("threads", "8", "two ping-pongs at once, in threads").alone(2),
    kind("among-waiters", "8", "latency while 62 ranks, connected to both, wait").alone(64),
    kind("tcp-latency", "8,64K,4M", "latency over TCP").launched(Launch::Tcp, "latency"),
    kind("tcp-stream", "8", "stream over TCP").launched(Launch::Tcp, "stream"),
    kind("tcp-burst", "4096", "burst over TCP").launched(Launch::Tcp, "burst").without_bandwidth(),
    kind("barrier", "0", "MPI_Barrier"),
    kind("broadcast", "8,1M", "MPI_Bcast, from each root in turn"),
    kind("gather", "8,64K", "MPI_Gather"),
    kind("scatter", "8,64K", "MPI_Scatter"),
    kind("allgather", "8,64K", "MPI_Allgather"),
    kind("alltoall", "8,64K", "MPI_Alltoall"),
    kind("reduce", "8,1M", "MPI_Reduce, a sum of doubles"),
    kind("allreduce", "8,1M", "MPI_Allreduce"),
    kind("reduce-scatter", "8,64K", "MPI_Reduce_scatter_block"),
    kind("scan", "8,64K", "MPI_Scan"),
    kind("allreduce-of-8", "8", "MPI_Allreduce on 8 ranks").launched(Launch::Alone(8), "allreduce"),
    kind("put", "8,64K", "MPI_Put and a flush"),
    kind("get", "8,64K", "MPI_Get and a flush"),
    kind("fetch-and-op", "8", "MPI_Fetch_and_op and a flush"),
    on_file("write", "a collective write of 1,024 interleaved blocks for each rank"),
    on_file("read", "a collective read of those"),
    on_file("write-independent", "write, by MPI_File_write_at"),
    on_file("read-independent", "read, by MPI_File_read_at"),
    on_file("write-contiguous", "write, with each rank's blocks in one run"),
    on_file("read-contiguous", "read, likewise"),
    on_file("write-contiguous-independent", "write-contiguous, by MPI_File_write_at"),
    on_file("read-contiguous-independent", "read-contiguous, by MPI_File_read_at"),
    kind("start", "0", "mpiexec, from start to exit").launched(Launch::Empty, ""),
    kind("connect", "0", "accept, connect and disconnect").alone(2),
    kind("spawn", "0", "spawning one process and merging with it").alone(1),
    kind("spawned-latency", "8", "latency to a spawned process").alone(1),
    on_gpu("cuda-latency", "latency", "8,64K,4M"),
    on_gpu("cuda-strided", "strided", "1M"),
    on_gpu("cuda-stream", "stream", "4M,64M"),
    on_gpu("cuda-exchange", "exchange", "4M"),
    on_gpu("cuda-broadcast", "broadcast", "8,16M"),
    on_gpu("cuda-allgather", "allgather", "8,4M"),
    on_gpu("cuda-alltoall", "alltoall", "8,4M"),
    on_gpu("cuda-reduce", "reduce", "8,16M"),
    on_gpu("cuda-allreduce", "allreduce", "8,16M"),
];

/// Names that stand for several cases.
pub const SUITES: &[(&str, &str)] = &[
    ("demo", "latency stream:8 allreduce"),
    ("sweep", "latency:1-64M"),
    ("cuda", "cuda-latency cuda-strided cuda-stream cuda-allreduce"),
    (
        "files",
        "write:64,4K read:64,4K write-independent:64,4K read-independent:64,4K write-contiguous \
         read-contiguous write-contiguous-independent read-contiguous-independent",
    ),
    (
        "compare",
        "cache-line memcpy:4K,64K,256K,1M,4M socket latency touched:256K,4M strided stream:8 deep-posted \
         tcp-latency tcp-stream tcp-burst barrier allreduce broadcast:1M alltoall:64K \
         allreduce-of-8 put:8 fetch-and-op write start spawn",
    ),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Case {
    pub kind: &'static Kind,
    pub size: usize,
}

/// Reads `all`, a suite, or `KIND[:SIZES]`. Sizes are like `8,4K`, or `1-64M` for doublings.
pub fn parse(text: &str) -> Result<Vec<Case>> {
    let text = text.to_ascii_lowercase();
    if text == "all" {
        let on_host = KINDS.iter().filter(|kind| kind.launch != Launch::Cuda);
        return parse_all(on_host.map(|kind| kind.name));
    }
    if let Some((_, members)) = SUITES.iter().find(|(name, _)| *name == text) {
        return parse_all(members.split_whitespace());
    }
    let (name, sizes) = text.split_once(':').map_or((&*text, None), |(a, b)| (a, Some(b)));
    let kind = find(name).with_context(|| {
        let names = KINDS.iter().map(|kind| kind.name).chain(SUITES.iter().map(|suite| suite.0));
        let nearest = nearest(name, names).unwrap_or_default();
        format!("there is no case {name:?}; did you mean {nearest}? --list shows all")
    })?;
    let mut cases = Vec::new();
    for range in sizes.unwrap_or(kind.sizes).split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last) = (parse_size(first)?, parse_size(last)?);
        ensure!(first <= last, "in {text}, the smaller size must come first");
        let sizes = std::iter::successors(Some(first), |size| Some((size * 2).max(1)));
        cases.extend(sizes.take_while(|&size| size <= last).map(|size| Case { kind, size }));
    }
    Ok(cases)
}

/// A case that is named twice is measured once.
pub fn parse_all<'a>(texts: impl IntoIterator<Item = &'a str>) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for text in texts {
        for case in parse(text)? {
            if !cases.contains(&case) {
                cases.push(case);
            }
        }
    }
    Ok(cases)
}

pub fn find(name: &str) -> Option<&'static Kind> {
    KINDS.iter().find(|kind| kind.name == name)
}

fn parse_size(text: &str) -> Result<usize> {
    let Bytes(size) =
        Bytes::parse(text).map_err(|expected| anyhow!("size {text:?}: {expected}"))?;
    ensure!(size <= LARGEST, "the size {text} is beyond the limit of 1G");
    Ok(size)
}

/// The reverse of how sizes are typed.
pub fn size_text(size: usize) -> String {
    match size {
        1.. if size.is_multiple_of(1 << 20) => format!("{}M", size >> 20),
        1.. if size.is_multiple_of(1 << 10) => format!("{}K", size >> 10),
        _ => size.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_lists_and_doubling_ranges() {
        let sizes = Vec::from_iter(parse("Latency:0-4,3K").unwrap().iter().map(|case| case.size));
        assert_eq!(sizes, [0, 1, 2, 4, 3072]);
    }

    #[test]
    fn every_suite_parses() {
        for name in SUITES.iter().map(|suite| suite.0).chain(["all"]) {
            assert!(!parse(name).unwrap().is_empty());
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (text, hint) in [("latncy", "latency?"), ("stream:9-1", "first"), ("put:2G", "limit")] {
            assert!(parse(text).unwrap_err().to_string().contains(hint), "{text}");
        }
    }
}
