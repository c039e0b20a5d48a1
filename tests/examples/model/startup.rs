//! Counts the messages of a real start, sent and received, with a real agent for each node.
//!
//! The messages between agents do not depend on the ranks of a node, so each has one. Those between
//! a rank and its agent are counted for one rank, and multiplied.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::Shape;

/// It stays on this machine, and keeps a copy of both streams in a folder for each parent.
const SSH: &str = r#"streams=$FOLDER/streams/${NODE:-head}/$1; mkdir -p "$streams"
export NODE=$1; shift
exec sh -c "$*" < <(tee "$streams/down" 2>/dev/null) > >(tee "$streams/up")"#;

const PROGRAM: &str = r#"#include <mpi.h>
#include <stdio.h>
#include <unistd.h>
int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    write(-1, "started", 7);
    if (rank == 0) sleep(2), puts("started"), fflush(stdout);
    while (argc > 1 && access(argv[1], F_OK)) sleep(3);
    return MPI_Finalize();
}"#;

/// Each frame follows its length, and is followed by a line end. A heartbeat has one byte.
fn frames(mut bytes: &[u8]) -> usize {
    let mut count = 0;
    while let Some((&len, rest)) = bytes.split_first_chunk() {
        let len = u32::from_le_bytes(len) as usize;
        count += usize::from(len > 1);
        bytes = rest.get(len + 1..).unwrap_or_default();
    }
    count
}

/// At the head, at the busiest agent, and at a rank.
pub fn count_messages(shape: &Shape) -> Result<[usize; 3]> {
    let temporary = tempfile::tempdir()?;
    let folder = temporary.path();
    let command = |line: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-c", line]).current_dir(folder).env("FOLDER", folder).stdin(Stdio::null());
        shell
    };
    fs::write(folder.join("ssh"), SSH)?;
    fs::write(folder.join("start.c"), PROGRAM)?;
    let trace = "mpicc -w start.c -o start && mpiexec -n 1 strace -o trace ./start : -n 1 ./start";
    ensure!(command(trace).stdout(Stdio::null()).status()?.success(), "cannot trace a rank");
    let trace = fs::read_to_string(folder.join("trace"))?;
    let calls = trace.lines().take_while(|line| !line.contains("started"));
    let rank = calls.filter(|line| line.contains("\"cmd=")).count();

    let hosts = format!("$(seq -s, -f far%g {})", shape.nodes);
    let start =
        format!(r#"FERRULE_SSH="bash $FOLDER/ssh" mpiexec -hosts {hosts} -ppn 1 ./start counted"#);
    let mut job = command(&start).stdout(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(job.stdout.take().expect("it is a pipe")).lines();
    lines.next().context("the job has not started")??;
    let mut counts = HashMap::<_, usize>::new();
    for parent in fs::read_dir(folder.join("streams"))? {
        let parent = parent?;
        for child in fs::read_dir(parent.path())? {
            let child = child?;
            let (down, up) =
                (fs::read(child.path().join("down"))?, fs::read(child.path().join("up"))?);
            // The agent's banner comes first.
            let count =
                frames(&down) + frames(up.splitn(2, |&it| it == b'\n').last().unwrap_or_default());
            for end in [&parent, &child] {
                *counts.entry(end.file_name()).or_default() += count;
            }
        }
    }
    fs::write(folder.join("counted"), "")?;
    ensure!(job.wait()?.success(), "the job has failed");
    let head = counts.remove(std::ffi::OsStr::new("head")).unwrap_or(0);
    Ok([head, counts.into_values().max().unwrap_or(0) + rank * shape.per_node as usize, rank])
}
