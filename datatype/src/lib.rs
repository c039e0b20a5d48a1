//! Memory layouts, and packing that can resume at any byte.
