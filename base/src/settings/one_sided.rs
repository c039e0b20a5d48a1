//! Settings for one-sided communication.

settings! {
    /// Have a thread serve windows and move messages while the program is outside MPI.
    BACKGROUND_PROGRESS: bool = "0";
}
