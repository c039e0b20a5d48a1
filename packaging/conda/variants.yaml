# Packages of conda-forge ask for one major release or the other. Both have the same ABI.
mpich_version: ["4.3.2", "5.0.2"]
