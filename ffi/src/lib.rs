//! C and Fortran entry points.
