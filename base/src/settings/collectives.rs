//! Settings for collective operations.

settings! {}
