fn main() {
    // An install carries its own copy of hwloc, which the machines that run it may lack.
    println!("cargo::rustc-link-arg-bin=mpiexec=-Wl,-rpath,$ORIGIN/../lib/ferrule");
    cc::Build::new()
        .file("mpir/interface.c")
        .debug(true)
        .opt_level(0)
        .flag("-fno-lto")
        .compile("mpir");
    let exports = concat!(env!("CARGO_MANIFEST_DIR"), "/mpir/exports.list");
    println!("cargo::rustc-link-arg-bin=mpiexec=-Wl,--dynamic-list={exports}");
    // A release build keeps this package's debug information, which only `mpiexec` needs.
    if std::env::var("DEBUG").is_ok_and(|debug| debug == "false") {
        for program in ["mpicc", "ferrule-info"] {
            println!("cargo::rustc-link-arg-bin={program}=-Wl,--strip-debug");
        }
    }
    println!("cargo::rerun-if-changed=mpir");
}
