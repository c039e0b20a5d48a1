//! Compiles the programs in `tests/programs` with the install's own wrappers.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use crate::install::{once_per_run, work_folder};
use crate::{Job, prefix, prefix_with_all_abis, root};

/// Compiles a C, C++ or Fortran file in `tests/programs`, and returns the executable.
pub fn compile(source: &str) -> PathBuf {
    Program::new(source).compile()
}

/// Compiles the simulated CUDA driver, and returns the folder to put on `LD_LIBRARY_PATH`.
pub fn simulated_cuda() -> PathBuf {
    let (folder, sources) = (work_folder("cuda"), root().join("tests/programs/cuda/driver"));
    let library = folder.join("libcuda.so.1");
    once_per_run(&library, || {
        let flags = [
            "-O2",
            "-g",
            "-Wall",
            "-shared",
            "-fPIC",
            "-ffp-contract=off",
            "-Wl,-soname,libcuda.so.1",
        ];
        let job = Job::new("cc").args(flags).args(["driver.c", "ptx.c"].map(|it| sources.join(it)));
        job.arg("-o").arg(&library).succeeds();
    });
    folder
}

/// A program that needs more than [`compile`] gives.
#[derive(Hash)]
pub struct Program {
    source: PathBuf,
    compiler: PathBuf,
    flags: Vec<String>,
}

impl Program {
    pub fn new(source: &str) -> Self {
        let wrapper = match source.rsplit('.').next() {
            Some("c") => "bin/mpicc",
            Some("cpp") => "bin/mpicxx",
            Some("f" | "f90" | "F90") => "bin/mpifort",
            _ => panic!("{source} does not end in .c, .cpp, .f, .f90 or .F90"),
        };
        let source = root().join("tests/programs").join(source);
        Self { source, compiler: prefix().join(wrapper), flags: Vec::new() }
    }

    pub fn standard_abi(self) -> Self {
        self.compiler(prefix_with_all_abis().join("bin/mpicc_abi"))
    }

    pub fn compiler(self, compiler: impl Into<PathBuf>) -> Self {
        Self { compiler: compiler.into(), ..self }
    }

    pub fn flags(mut self, flags: impl IntoIterator<Item: Into<String>>) -> Self {
        self.flags.extend(flags.into_iter().map(Into::into));
        self
    }

    pub fn compile(self) -> PathBuf {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        let folder = work_folder(&format!("programs/{:x}", hasher.finish()));
        let executable = folder.join(self.source.file_stem().expect("it has an extension"));
        once_per_run(&executable, || {
            let mut job = Job::new(&self.compiler).args(["-O1", "-g", "-Wall", "-pthread"]);
            if self.source.extension().is_some_and(|extension| extension == "c") {
                job = job.arg("-Werror=implicit-function-declaration");
            }
            job = job.arg("-I").arg(root().join("tests/programs")).arg(&self.source);
            job.arg("-o").arg(&executable).args(&self.flags).args(["-lm", "-ldl"]).succeeds();
        });
        executable
    }
}
