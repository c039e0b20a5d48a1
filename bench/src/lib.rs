//! Microbenchmarks and the comparison with other MPIs.
