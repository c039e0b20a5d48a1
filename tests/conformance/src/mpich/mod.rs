//! MPICH's test suite: its own `configure` and `make` build it, and its `testlist` files drive it.
//!
//! A folder is compiled when it is first asked for. Its programs need only the MPICH ABI, so they
//! serve every later install too.

mod entry;
mod nfs;

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use anyhow::Result;
use ferrule_tests::{Job, need, prefix, root};

use self::entry::Entry;
pub use self::nfs::cases_on_nfs;
use crate::cache;
use crate::case::{Case, Counts, Verdict};
use crate::selection::Selection;

const C_FOLDERS: [&str; 18] = [
    "attr", "coll", "comm", "datatype", "errhan", "errors", "ft", "group", "info", "init", "io",
    "mpi_t", "part", "pt2pt", "rma", "spawn", "threads", "topo",
];
const FORTRAN_FOLDERS: [&str; 3] = ["f77", "f90", "f08"];
const TCP_FOLDERS: [&str; 3] = ["coll", "pt2pt", "rma"];

/// `testlist.cvar` is left out: it repeats tests under MPICH's own settings.
const LISTS: [&str; 2] = ["testlist", "testlist.dtp"];

/// Left alone, it offers the `f08` folder only to MPICH itself.
const CONFIGURE: &str = r#"
    sed -i '/enable_f08/s/ -a "$FROM_MPICH" = "yes"//' "$1/mpi/configure"
    CONFIG_SHELL=/bin/sh "$1/mpi/configure" --quiet --enable-strictmpi --enable-threads=multiple \
        --disable-cxx --disable-shared --disable-maintainer-mode --disable-dependency-tracking \
        MPICC=mpicc MPIF77=mpifort MPIFC=mpifort CFLAGS=-O1 {F,FC}FLAGS=-fallow-argument-mismatch "$2""#;

pub fn cases(suite: &str, selection: &Selection) -> Result<Vec<Case>> {
    let tcp = suite == "mpich-tcp";
    let folders =
        if tcp { TCP_FOLDERS.into() } else { [&C_FOLDERS[..], &FORTRAN_FOLDERS].concat() };
    let mut cases = Vec::new();
    for folder in folders {
        let area = format!("{suite}/{folder}");
        if selection.reaches(&area) {
            let tree = Tree::configure(FORTRAN_FOLDERS.contains(&folder))?;
            let mut walk = Walk { tree, suite, area: &area, selection, tcp, cases: &mut cases };
            walk.visit(folder)?;
        }
    }
    Ok(cases)
}

struct Tree {
    source: PathBuf,
    build: PathBuf,
}

impl Tree {
    fn configure(fortran: bool) -> Result<Self> {
        let source = cache::folder("mpich-4.0.2", |folder| {
            need(&["make", "xz-utils", "g++"]);
            let fetch = Job::new(root().join("scripts/debian-source")).in_folder(folder);
            let part = ["--strip-components=2", "--wildcards", "mpich-*/test/mpi"];
            cache::step(fetch.arg("mpich").args(part)).map(drop)
        })?;
        let (name, option) = match fortran {
            true => ("mpich-4.0.2-fortran", "--enable-fortran=f77,f90,f08"),
            false => ("mpich-4.0.2-c", "--disable-fortran"),
        };
        let build = cache::folder(name, |folder| {
            cache::step(Job::shell(CONFIGURE).arg(&source).arg(option).in_folder(folder)).map(drop)
        })?;
        let tree = Self { source: source.join("mpi"), build };
        if fortran {
            tree.clean_if_modules_changed()?;
        }
        Ok(tree)
    }

    /// A Fortran program holds parts of the modules that it was compiled with.
    fn clean_if_modules_changed(&self) -> Result<()> {
        let mut hasher = DefaultHasher::new();
        for file in ["mpif.h", "mpi.mod", "mpi_f08.mod"] {
            fs::read(prefix().join("include").join(file)).ok().hash(&mut hasher);
        }
        let stamp = self.build.join(format!(".modules-{:x}", hasher.finish()));
        if !stamp.exists() {
            let script = "rm -f .modules-*; for f in util f77 f90 f08; do make -C $f clean; done";
            cache::step(Job::shell(script).in_folder(&self.build))?;
            fs::write(stamp, "")?;
        }
        Ok(())
    }

    /// Builds what it can, and returns the compilers' complaints.
    fn make(&self, folder: &str) -> Result<String> {
        let _lock = cache::lock(&self.build)?;
        let script = r#"make -s -k -j$(nproc) CC=mpicc F77=mpifort FC=mpifort all "$@" || true"#;
        // Strict mode leaves some standard tests out of `all`.
        let programs = self.entries(folder).into_iter().filter(|entry| !entry.is_off());
        let job = Job::shell(script).args(programs.map(|entry| entry.program));
        Ok(cache::step(job.in_folder(self.build.join(folder)))?.stderr)
    }

    fn entries(&self, folder: &str) -> Vec<Entry> {
        let read = |list| {
            let mut places = [&self.build, &self.source].into_iter();
            places.find_map(|top| fs::read_to_string(top.join(folder).join(list)).ok())
        };
        let text = LISTS.into_iter().filter_map(read).collect::<Vec<_>>().join("\n");
        text.lines().filter_map(Entry::parse).collect()
    }
}

struct Walk<'a> {
    tree: Tree,
    suite: &'a str,
    area: &'a str,
    selection: &'a Selection,
    tcp: bool,
    cases: &'a mut Vec<Case>,
}

impl Walk<'_> {
    fn visit(&mut self, folder: &str) -> Result<()> {
        let mut complaints = None;
        for entry in self.tree.entries(folder) {
            let path = format!("{folder}/{}", entry.program);
            let name = format!("{}/{path}", self.suite);
            if self.tree.source.join(&path).is_dir() {
                if self.selection.reaches(&name) {
                    self.visit(&path)?;
                }
            } else if entry.is_off() {
                let counts = Counts { skipped: 1, ..Counts::default() };
                self.cases
                    .push(Case::new(self.area, &name, "", move |_| Ok(Verdict::not_run(counts))));
            } else if self.selection.has(&name) {
                if complaints.is_none() && !self.tree.build.join(&path).exists() {
                    eprintln!("Compiling {}/{folder}", self.suite);
                    complaints = Some(self.tree.make(folder)?);
                }
                let place = self.tree.build.join(folder);
                if let Some(complaints) = &complaints {
                    fs::write(place.join("make.log"), complaints)?;
                }
                let (variant, tcp) = (entry.variant(), self.tcp);
                self.cases.push(Case::new(self.area, &name, &variant, move |context| {
                    let outcome = context.run(entry.job(&place, tcp)?);
                    Ok(Verdict::of(entry.judge(&outcome), Some(outcome)))
                }));
            }
        }
        Ok(())
    }
}
