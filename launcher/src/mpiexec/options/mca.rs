//! Open MPI's `--mca` parameters, where Ferrule has something that means the same.

use anyhow::Result;

use super::{Options, mapping};

/// Ferrule's transports, and Open MPI's names for each.
const TRANSPORTS: [(&str, &[&str]); 3] =
    [("shm", &["sm", "vader", "smcuda"]), ("verbs", &["openib"]), ("tcp", &["tcp"])];

pub fn apply(options: &mut Options, name: &str, value: &str) -> Result<()> {
    match name {
        "btl" if let Some(transports) = transports(value) => {
            options.set_for_all("FERRULE_TRANSPORTS", transports);
        }
        // Ferrule takes names of interfaces, not subnets.
        "btl_tcp_if_include" if !value.contains('/') => {
            options.set_for_all("FERRULE_INTERFACES", value);
        }
        "btl_vader_single_copy_mechanism" | "btl_sm_single_copy_mechanism" if value == "none" => {
            options.set_for_all("FERRULE_KERNEL_COPY", "0");
        }
        "plm_rsh_agent" | "plm_ssh_agent" => options.ssh = Some(value.to_owned()),
        "hwloc_base_binding_policy" => mapping::bind_to(options, value)?,
        "rmaps_base_mapping_policy" => mapping::map_by(options, value)?,
        "rmaps_base_oversubscribe" => {}
        _ => options.ignored.push(format!("--mca {name} {value}")),
    }
    Ok(())
}

/// `None` if the list leaves none of ours.
fn transports(list: &str) -> Option<String> {
    let (excludes, list) = list.strip_prefix('^').map_or((false, list), |rest| (true, rest));
    let is_listed = |names: &[&str]| list.split(',').any(|name| names.contains(&name.trim()));
    let allowed = TRANSPORTS.iter().filter(|(_, names)| is_listed(names) != excludes);
    Some(Vec::from_iter(allowed.map(|&(ours, _)| ours)).join(",")).filter(|ours| !ours.is_empty())
}
