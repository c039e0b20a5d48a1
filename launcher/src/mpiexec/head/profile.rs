//! Reports the profile of a job that has not got as far as doing so itself.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::sync::mpsc;
use std::time::Duration;

use ferrule_base::settings::profile::{PROFILE, PROFILE_DIR};
use ferrule_base::settings::{Described, Value};
use ferrule_pmi::environment::PROFILE_NAME;
use ferrule_profile::Files;

use crate::mpiexec::protocol::{Launch, Program};

/// A file system that hangs must not keep `mpiexec` from exiting.
const PATIENCE: Duration = Duration::from_secs(60);

/// The files of the jobs that record a profile.
#[derive(Default)]
pub struct Profiles(Vec<Files>);

impl Profiles {
    /// Notes a job that is about to start, and tells its ranks where their records are looked for.
    pub fn note(&mut self, launch: &mut Launch) {
        for program in &mut launch.programs {
            let is_on = value(program, &PROFILE).to_str().map(|text| bool::parse(text.trim()));
            if is_on == Some(Ok(true)) {
                let wdir = program.origin.join(program.wdir.clone().unwrap_or_default());
                let files = Files::of_job(&wdir.join(value(program, &PROFILE_DIR)), launch.id);
                if self.0.last().is_none_or(|last| last.records() != files.records()) {
                    self.0.push(files);
                }
                program.env.push((PROFILE_NAME.into(), launch.id.to_string().into()));
            }
        }
    }

    /// What is to be said once all ranks have ended.
    pub fn report(self) -> Vec<String> {
        let reports = self.0.into_iter().filter_map(|files| {
            let (folder, (sender, answer)) = (files.records(), mpsc::channel());
            let worker =
                std::thread::Builder::new().spawn(move || sender.send(files.publish_saved()));
            let answer = worker.and_then(|_| {
                answer.recv_timeout(PATIENCE).unwrap_or_else(|_| Err(ErrorKind::TimedOut.into()))
            });
            match answer {
                Ok(text) => text,
                Err(error)
                    if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
                {
                    None
                }
                Err(error) => Some(format!("cannot read the profile in {folder:?}: {error}")),
            }
        });
        reports.collect()
    }
}

/// As the program's ranks will see it.
fn value(program: &Program, setting: &dyn Described) -> OsString {
    let given = program.env.iter().rfind(|(name, _)| name == setting.name());
    given.map_or_else(|| setting.text().into(), |(_, value)| value.clone())
}
