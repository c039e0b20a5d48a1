//! Settings for the profile of a job.

use std::path::PathBuf;

settings! {
    /// Print where the job's time went when it ends, and write that as JSON and as an HTML page.
    PROFILE: bool = "0";
    /// The folder for the profile's files, which all nodes should share. Empty means the working
    /// folder.
    PROFILE_DIR: Option<PathBuf> = "";
}
