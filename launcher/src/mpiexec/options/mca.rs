//! Open MPI's `--mca` parameters, where Ferrule has something that means the same.

use anyhow::Result;

use super::{Options, mapping};
use crate::mpiexec::hosts::scheduler::variable;

/// Each of Ferrule's transports, Open MPI's main components for it, and its lesser ones.
const TRANSPORTS: [(&str, &[&str], &[&str]); 3] = [
    ("shm", &["sm", "vader"], &["smcuda"]),
    ("verbs", &["openib"], &["uct", "ofi", "usnic"]),
    ("tcp", &["tcp"], &[]),
];

/// The parameters that choose the network. They are read together, since `pml` decides whether
/// the others count.
#[derive(Debug, Default)]
pub struct Network {
    pml: Option<String>,
    btl: Option<String>,
    interfaces: Option<String>,
}

pub fn read_environment(options: &mut Options) {
    options.network.pml = variable("OMPI_MCA_pml").map(|pml| pml.to_string_lossy().into_owned());
    let names = ["OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile"];
    options.default_hostfile = names.into_iter().find_map(variable).map(Into::into);
}

pub fn apply(options: &mut Options, name: &str, value: &str) -> Result<()> {
    match name {
        "pml" => options.network.pml = Some(value.to_owned()),
        "btl" => options.network.btl = Some(value.to_owned()),
        // Ferrule takes names of interfaces, not subnets.
        "btl_tcp_if_include" if !value.contains('/') => {
            options.network.interfaces = Some(value.to_owned());
        }
        "btl_vader_single_copy_mechanism" | "btl_sm_single_copy_mechanism" if value == "none" => {
            options.set_for_all("FERRULE_KERNEL_COPY", "0");
        }
        "plm_rsh_agent" | "plm_ssh_agent" => options.ssh = Some(value.to_owned()),
        "orte_default_hostfile" | "prte_default_hostfile" => {
            options.default_hostfile = Some(value.into());
        }
        "hwloc_base_binding_policy" => mapping::bind_to(options, value)?,
        "rmaps_base_mapping_policy" => mapping::map_by(options, value)?,
        "rmaps_base_oversubscribe" => {}
        _ => options.ignored.push(format!("--mca {name} {value}")),
    }
    Ok(())
}

/// The `btl` components carry messages only for `pml ob1`, which Open MPI takes if it is told to,
/// or else if the node has no RDMA device for UCX.
pub fn choose_network(options: &mut Options, has_rdma: impl FnOnce() -> bool) {
    let Network { pml, btl, interfaces } = std::mem::take(&mut options.network);
    let allows = |name| pml.as_deref().is_none_or(|pml| Components::new(pml).allows(&[name], &[]));
    let mut settings = Vec::new();
    if let Some(btl) = btl {
        let uses_btl = allows("ob1") && !(allows("ucx") && has_rdma());
        // Other nodes may have the device that this one lacks.
        match transports(&btl, allows("ucx")).filter(|_| uses_btl) {
            Some(ours) => settings.push(("FERRULE_TRANSPORTS".into(), ours.into())),
            None => options.ignored.push(format!("--mca btl {btl}")),
        }
    }
    match interfaces {
        Some(names) if allows("ob1") => settings.push(("FERRULE_INTERFACES".into(), names.into())),
        Some(names) => options.ignored.push(format!("--mca btl_tcp_if_include {names}")),
        None => {}
    }
    // First, so that Ferrule's own settings on the command line win.
    options.env.splice(..0, settings);
}

/// `None` if the list leaves none of ours.
fn transports(btl: &str, keep_verbs: bool) -> Option<String> {
    let btl = Components::new(btl);
    let listed = TRANSPORTS.map(|(ours, main, lesser)| (ours, btl.allows(main, lesser)));
    let allowed = listed.iter().filter(|&&(ours, listed)| listed || keep_verbs && ours == "verbs");
    let allowed = Vec::from_iter(allowed.map(|&(ours, _)| ours)).join(",");
    listed.iter().any(|&(_, listed)| listed).then_some(allowed)
}

/// `a,b` for only these components, or `^a,b` for all but these.
struct Components<'a> {
    excludes: bool,
    names: &'a str,
}

impl<'a> Components<'a> {
    fn new(list: &'a str) -> Self {
        let list = list.trim();
        Self { excludes: list.starts_with('^'), names: list.trim_start_matches('^') }
    }

    /// To name one of `lesser` allows the transport, but to exclude one does not forbid it.
    fn allows(&self, main: &[&str], lesser: &[&str]) -> bool {
        let names = |any: &[&str]| self.names.split(',').any(|name| any.contains(&name.trim()));
        if self.excludes { !names(main) } else { names(main) || names(lesser) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_btl_list_turns_rdma_off_only_where_open_mpi_would() {
        // What it becomes on a node with an RDMA device, and on one without.
        for (pml, btl, with_rdma, without) in [
            (Some("ucx"), "^openib", None, None),
            (Some("^ob1"), "self,tcp", None, None),
            (Some("cm"), "self,vader", None, None),
            (None, "^openib", None, Some("shm,verbs,tcp")),
            (None, "self,tcp", None, Some("verbs,tcp")),
            (Some("ob1,ucx"), "self,tcp", None, Some("verbs,tcp")),
            (Some("ob1"), "^openib", Some("shm,tcp"), Some("shm,tcp")),
            (Some("^ucx"), "self, tcp", Some("tcp"), Some("tcp")),
            (Some("ob1"), "^smcuda,uct", Some("shm,verbs,tcp"), Some("shm,verbs,tcp")),
            (Some("ob1"), "self,sm,uct", Some("shm,verbs"), Some("shm,verbs")),
            (Some("ob1"), "self", None, None),
        ] {
            for (has_rdma, expected) in [(true, with_rdma), (false, without)] {
                let (pml, btl) = (pml.map(str::to_owned), Some(btl.to_owned()));
                let case = format!("{pml:?} {btl:?} {has_rdma}");
                let network = Network { pml, btl, interfaces: None };
                let mut options = Options { network, ..Options::default() };
                choose_network(&mut options, || has_rdma);
                let chosen = options.env.first().and_then(|(_, value)| value.to_str());
                assert_eq!(chosen, expected, "{case}");
            }
        }
    }
}
