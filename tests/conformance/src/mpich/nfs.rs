//! The I/O tests on NFS, with their ranks dealt out to two nodes. One boot serves them all.

use std::cell::OnceCell;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::rc::Rc;

use anyhow::{Context, Result};
use ferrule_tests::{Job, Outcome};

use super::Tree;
use crate::case::{Case, Verdict};
use crate::selection::Selection;

const FOLDERS: [&str; 2] = ["io", "errors/io"];

/// `bigtype` has two buffers of 2 GiB, and the server keeps its file in memory.
const MEMORY: &[&str] = &["--memory", "8192"];

/// Each line of `tests` has a number, the ranks, a program and its arguments.
///
/// `i_noncontig_coll2` cuts the distance between two blocks of `malloc` to an `int`. That crashes
/// once `malloc` hands it a block from the arena of the library's service thread.
const SCRIPT: &str = r#"
    export MALLOC_ARENA_MAX=1
    while IFS=$'\t' read -ra words; do
        test=${words[0]} status=0
        mkdir "/run/nfs/$test"
        mpiexec --timeout 1800 -hosts node0,node1 -wdir "/run/nfs/$test" -n "${words[@]:1}" \
            </dev/null >"$test.out" 2>"$test.err" || status=$?
        printf $status >"$test.status"
        rm -r "/run/nfs/$test"
    done <tests"#;

pub fn cases_on_nfs(suite: &str, selection: &Selection) -> Result<Vec<Case>> {
    let tree = Tree::configure(false)?;
    let (mut tests, mut list) = (Vec::new(), String::new());
    for folder in FOLDERS.into_iter().filter(|it| selection.reaches(&format!("{suite}/{it}"))) {
        tree.make(folder)?;
        for entry in tree.entries(folder) {
            let name = format!("{suite}/{folder}/{}", entry.program);
            if !entry.is_off() && selection.has(&name) {
                let program = tree.build.join(folder).join(&entry.program);
                let (number, arguments) = (tests.len(), entry.all("arg").join("\t"));
                list += &format!("{number}\t{}\t{}\t{arguments}\n", entry.ranks, program.display());
                tests.push((name, entry));
            }
        }
    }

    let (boot, list) = (Rc::new(OnceCell::new()), Rc::new(list));
    let cases = tests.into_iter().enumerate().map(|(number, (name, entry))| {
        let (boot, list) = (boot.clone(), list.clone());
        Case::new(suite, &name, &entry.variant(), move |context| {
            let job = || {
                Job::shell(SCRIPT)
                    .file("tests", &*list)
                    .in_nfs_lab(2)
                    .lab_options(MEMORY)
                    .timeout(7200)
            };
            let outcome = part_of(boot.get_or_init(|| context.run(job())), number)?;
            Ok(Verdict::of(entry.judge(&outcome), Some(outcome)))
        })
    });
    Ok(cases.collect())
}

fn part_of(boot: &Outcome, test: usize) -> Result<Outcome> {
    let read = |kind| {
        let text = fs::read_to_string(boot.folder().join(format!("{test}.{kind}")));
        text.with_context(|| format!("the lab did not get to it\n{boot}"))
    };
    let mut outcome = boot.clone();
    outcome.status = ExitStatus::from_raw(read("status")?.parse::<i32>()? << 8);
    (outcome.stdout, outcome.stderr, outcome.timed_out) = (read("out")?, read("err")?, false);
    Ok(outcome)
}
