//! Settings for one-sided communication.

settings! {}
