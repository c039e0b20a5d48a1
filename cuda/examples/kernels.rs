//! Writes each kernel to a file in the working folder, for NVIDIA's `ptxas` to check.

fn main() -> std::io::Result<()> {
    ferrule_cuda::kernels::all().try_for_each(|(name, source)| {
        std::fs::write(name.replace(|it: char| !it.is_alphanumeric(), "") + ".ptx", source)
    })
}
