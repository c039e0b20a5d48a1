//! Hydra's and Intel MPI's variables that stand for an option. The command line overrides them.

use anyhow::{Context, Result};

use super::{Options, mapping, switch};
use crate::mpiexec::hosts::scheduler::variable;

type Apply = fn(&mut Options, &str) -> Result<()>;

#[rustfmt::skip]
pub static VARIABLES: &[(&str, &str, Apply)] = &[
    ("HYDRA_BINDING", "--bind-to", mapping::bind_to),
    ("HYDRA_MAPPING", "--map-by", mapping::map_by),
    ("HYDRA_MEMBIND", "--membind, but a policy that it refuses is only listed as ignored",
        |o, v| if super::is_default_memory_policy(v) { Ok(()) } else { o.ignore("HYDRA_MEMBIND") }),
    ("HYDRA_TOPO_DEBUG", "--report-bindings", |o, v| switch(v).map(|on| o.reports_bindings = on)),
    ("HYDRA_ENV", "none stands for --genvnone", |o, v| if v == "none" { o.filter.pass("") } else { Ok(()) }),
    ("MPIEXEC_TIMEOUT", "--timeout", time_limit),
    ("I_MPI_MPIEXEC_TIMEOUT", "--timeout", time_limit),
    ("I_MPI_JOB_TIMEOUT", "--timeout", time_limit),
];

pub fn read(options: &mut Options) -> Result<()> {
    for &(name, _, apply) in VARIABLES {
        if let Some(value) = variable(name) {
            apply(options, value.to_string_lossy().trim()).context(name)?;
        }
    }
    Ok(())
}

/// Hydra takes a negative number for no limit.
fn time_limit(options: &mut Options, seconds: &str) -> Result<()> {
    if seconds.starts_with('-') { Ok(()) } else { options.set_timeout(seconds) }
}
