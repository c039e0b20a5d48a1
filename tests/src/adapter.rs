//! Runs a job on the model of an RDMA adapter, through the stand-in `libibverbs` in `tests/adapters`.

use std::fs;
use std::path::{Path, PathBuf};

use crate::install::{once_per_run, work_folder};
use crate::{Job, need, root};

/// ConnectX, Intel E810 and Broadcom, by the names of their drivers.
pub const ADAPTERS: [&str; 3] = ["mlx5", "irdma", "bnxt_re"];

/// As many as the stand-in has.
const RAILS: usize = 2;

impl Job {
    /// Gives each process two ports of one of the [`ADAPTERS`].
    pub fn on_adapter(self, adapter: &str) -> Self {
        let folder = self.scratch().join("adapter");
        let header = root().join(format!("tests/adapters/{adapter}.h"));
        let limits = fs::read_to_string(&header).unwrap();
        let prefix = limits.lines().find_map(|line| line.strip_prefix("#define DEVICE_PREFIX "));
        let prefix = prefix.expect("the header names the devices").trim_matches('"');
        for rail in 0..RAILS {
            let port = folder.join(format!("sys/class/infiniband/{prefix}{rail}/ports/1"));
            fs::create_dir_all(&port).unwrap();
            fs::write(port.join("state"), "4: ACTIVE\n").unwrap();
            fs::write(port.join("rate"), "100 Gb/sec (4X EDR)\n").unwrap();
        }
        self.env("LD_PRELOAD", library(adapter, &header)).env("ADAPTER_FOLDER", folder)
    }
}

fn library(adapter: &str, header: &Path) -> PathBuf {
    let library = work_folder(&format!("adapters/{adapter}")).join("libibverbs.so.1");
    once_per_run(&library, || {
        need(&["libibverbs-dev"]);
        let script = r#"cc -shared -fPIC -O1 -g -Wall -pthread -Wl,-soname,libibverbs.so.1 \
            -include "$1" "$2"/*.c -o "$3" -ldl"#;
        let sources = root().join("tests/adapters/libibverbs");
        Job::shell(script).args([header, &sources, &library]).succeeds();
    });
    library
}
