//! What a process learns from its launcher.
