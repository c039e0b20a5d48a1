fn main() {
    // An install carries its own copy of hwloc, which the machines that run it may lack.
    println!("cargo::rustc-link-arg-bin=mpiexec=-Wl,-rpath,$ORIGIN/../lib/ferrule");
    println!("cargo::rerun-if-changed=build.rs");
}
