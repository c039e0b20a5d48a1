//! Jobs of several processes, run against an installed tree.
