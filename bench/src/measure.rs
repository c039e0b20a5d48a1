//! Runs the MPIs in turns, so that a change in the machine's load touches them all alike.

use std::time::Duration;

use anyhow::{Context, Result};

use crate::cases::{Case, Launch};
use crate::mpi::{Job, Mpi};
use crate::results::{Measured, Results, Sample};

pub struct Plan {
    pub ranks: u32,
    pub rounds: u32,
    pub batches: u32,
    pub flags: Vec<String>,
    pub timeout: Duration,
}

impl Plan {
    pub fn measure(&self, mpis: &[Mpi], cases: &[Case]) -> Results {
        let mut measured = Vec::from_iter(cases.iter().map(|case| Measured {
            name: case.kind.name.to_owned(),
            size: case.size,
            ranks: self.ranks_of(case),
            series: vec![Default::default(); mpis.len()],
        }));
        for round in 1..=self.rounds {
            for group in jobs(cases) {
                eprintln!("round {round} of {}: {}", self.rounds, names(cases, &group));
                for (column, mpi) in mpis.iter().enumerate() {
                    let wanted = |&at: &usize| {
                        measured[at].series[column].failure.is_none()
                            && (column == 0 || !cases[at].kind.is_floor())
                    };
                    let group = Vec::from_iter(group.iter().copied().filter(wanted));
                    self.take_turn(mpi, cases, &group, &mut |at, outcome| {
                        let series = &mut measured[at].series[column];
                        match outcome {
                            Ok(samples) => series.samples.extend(samples),
                            Err(cause) => series.failure = Some(format!("{cause:#}")),
                        }
                    });
                }
            }
        }
        Results::new(mpis.iter().map(|mpi| mpi.name.clone()).collect(), measured)
    }

    fn ranks_of(&self, case: &Case) -> u32 {
        if let Launch::Alone(ranks) = case.kind.launch { ranks } else { self.ranks }
    }

    /// A job that fails is split up, so that one bad case does not cost the others.
    fn take_turn(
        &self,
        mpi: &Mpi,
        cases: &[Case],
        group: &[usize],
        record: &mut impl FnMut(usize, Result<Vec<Sample>>),
    ) {
        if group.is_empty() {
            return;
        }
        match (self.run(mpi, &Vec::from_iter(group.iter().map(|&at| cases[at]))), group) {
            (Ok(samples), _) => group.iter().zip(samples).for_each(|(&at, it)| record(at, Ok(it))),
            (Err(cause), &[only]) => record(only, Err(cause)),
            (Err(_), _) => {
                let (first, second) = group.split_at(group.len() / 2);
                self.take_turn(mpi, cases, first, record);
                self.take_turn(mpi, cases, second, record);
            }
        }
    }

    fn run(&self, mpi: &Mpi, cases: &[Case]) -> Result<Vec<Vec<Sample>>> {
        let launch = cases[0].kind.launch;
        let memory = if launch == Launch::Cuda { "cuda" } else { "host" };
        let mut job = Job {
            ranks: self.ranks_of(&cases[0]),
            tcp: launch == Launch::Tcp,
            flags: &self.flags,
            args: vec![self.batches.to_string(), memory.to_owned()],
            timeout: self.timeout,
        };
        if launch == Launch::Empty {
            let once = |_| Ok(Sample { seconds: mpi.run(&job)?.1.as_secs_f64(), crossing: None });
            return Ok(vec![(0..self.batches.div_ceil(4)).map(once).collect::<Result<_>>()?]);
        }
        job.args.extend(cases.iter().flat_map(|it| [it.kind.kernel.into(), it.size.to_string()]));
        let mut samples = vec![Vec::new(); cases.len()];
        for line in mpi.run(&job)?.0.lines().filter_map(|line| line.strip_prefix("sample ")) {
            let (index, sample) = parse(line).with_context(|| format!("garbled output: {line}"))?;
            samples.get_mut(index).context("output for no case")?.push(sample);
        }
        Ok(samples)
    }
}

fn parse(line: &str) -> Option<(usize, Sample)> {
    let numbers = line.split(' ').map(|word| word.parse().ok()).collect::<Option<Vec<f64>>>()?;
    let [index, seconds, before, after] = numbers.try_into().ok()?;
    Some((index as usize, Sample { seconds, crossing: (before > 0.0).then_some([before, after]) }))
}

/// The indices of the cases that share each job.
fn jobs(cases: &[Case]) -> Vec<Vec<usize>> {
    let mut jobs: Vec<Vec<usize>> = Vec::new();
    for (at, case) in cases.iter().enumerate() {
        let launch = case.kind.launch;
        let shares = matches!(launch, Launch::Shared | Launch::Tcp | Launch::Cuda);
        match jobs.iter_mut().find(|job| shares && cases[job[0]].kind.launch == launch) {
            Some(job) => job.push(at),
            None => jobs.push(vec![at]),
        }
    }
    jobs
}

fn names(cases: &[Case], group: &[usize]) -> String {
    let mut names = Vec::from_iter(group.iter().map(|&at| cases[at].kind.name));
    names.dedup();
    names.join(" ")
}
