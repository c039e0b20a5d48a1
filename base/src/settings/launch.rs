//! Settings for launching and dynamic processes.

settings! {}
