//! Peers, matching, protocols and progress.
