//! Open MPI's `--mca` parameters, where Ferrule has something that means the same.

use std::ffi::OsStr;

use anyhow::{Context, Result};

use super::{Options, environment, mapping, output, set, switch};
use crate::mpiexec::hosts::scheduler::variable;

pub struct Parameter {
    pub names: &'static str,
    /// What it becomes.
    pub meaning: &'static str,
    /// It is read from `OMPI_MCA_NAME` and `PRTE_MCA_NAME` too.
    pub is_variable: bool,
    apply: Apply,
}

type Apply = fn(&mut Options, &str) -> Result<()>;

const fn parameter(names: &'static str, meaning: &'static str, apply: Apply) -> Parameter {
    Parameter { names, meaning, is_variable: true, apply }
}

const fn typed_only(names: &'static str, meaning: &'static str, apply: Apply) -> Parameter {
    Parameter { is_variable: false, ..parameter(names, meaning, apply) }
}

#[rustfmt::skip]
pub static PARAMETERS: &[Parameter] = &[
    parameter("rmaps_base_mapping_policy rmaps_default_mapping_policy mapby", "--map-by", mapping::map_by),
    parameter("rmaps_base_ranking_policy rmaps_default_ranking_policy rankby", "--rank-by", mapping::rank_by),
    parameter("hwloc_base_binding_policy hwloc_default_binding_policy bindto", "--bind-to", mapping::bind_to),
    parameter("hwloc_base_cpu_set hwloc_base_cpu_list hwloc_default_cpu_list", "--cpu-list", mapping::cpu_list),
    parameter("hwloc_base_use_hwthreads_as_cpus", "--use-hwthread-cpus",
        |o, v| switch(v).map(|on| o.placement.counts_threads = on)),
    parameter("hwloc_base_bind_to_core mpi_paffinity_alone opal_paffinity_alone", "--bind-to core",
        |o, v| if switch(v)? { mapping::bind_to(o, "core") } else { Ok(()) }),
    parameter("hwloc_base_bind_to_socket", "--bind-to socket",
        |o, v| if switch(v)? { mapping::bind_to(o, "socket") } else { Ok(()) }),
    parameter("rmaps_base_bynode", "--map-by node",
        |o, v| if switch(v)? { mapping::map_by(o, "node") } else { Ok(()) }),
    parameter("rmaps_ppr_pattern rmaps_base_pattern", "--ppr", |o, v| mapping::map_by(o, &format!("ppr:{v}"))),
    parameter("rmaps_ppr_n_pernode rmaps_base_n_pernode", "--npernode", mapping::per_node),
    parameter("rmaps_ppr_n_persocket rmaps_base_n_persocket", "--npersocket",
        |o, v| mapping::map_by(o, &format!("ppr:{v}:socket"))),
    parameter("rmaps_base_cpus_per_proc rmaps_base_cpus_per_rank", "--cpus-per-proc",
        |o, v| mapping::map_by(o, &format!(":pe={v}"))),
    parameter("rmaps_rank_file_path orte_rankfile", "--rankfile", |o, v| mapping::rank_file(o, v.as_ref())),
    parameter("rmaps_rank_file_physical", "a rank file has the kernel's numbers for processors",
        |o, v| switch(v).map(|on| o.placement.is_physical = on)),
    parameter("rmaps_base_no_schedule_local", "--nolocal", |o, v| switch(v).map(|on| o.placement.skips_local = on)),
    parameter("rmaps_base_no_oversubscribe", "--nooversubscribe",
        |o, v| switch(v).map(|on| o.placement.keeps_to_slots = on)),
    parameter("rmaps_base_oversubscribe", "nothing, as it is never needed", |_, _| Ok(())),
    parameter("orte_default_hostfile prte_default_hostfile", "--default-hostfile",
        |o, v| set(&mut o.default_hostfile, Some(v.into()))),
    parameter("hwloc_base_report_bindings rmaps_base_display_map", "--report-bindings",
        |o, v| switch(v).map(|on| o.reports_bindings = on)),
    parameter("orte_tag_output", "--tag-output", |o, v| if switch(v)? { output::tag(o) } else { Ok(()) }),
    parameter("orte_timestamp_output", "--timestamp-output",
        |o, v| if switch(v)? { output::timestamp(o) } else { Ok(()) }),
    parameter("orte_output_filename", "--output-filename", |o, v| output::folder(o, v.as_ref())),
    parameter("iof_base_redirect_app_stderr_to_stdout", "--merge-stderr-to-stdout",
        |o, v| switch(v).map(|on| o.merges_errors = on)),
    parameter("mca_base_env_list", "-x for each item between semicolons",
        |o, v| v.split(';').try_for_each(|item| environment::export(o, OsStr::new(item)))),
    parameter("mpi_ft_enable prte_enable_ft", "--with-ft", |o, v| o.tolerate_failures(switch(v)?)),
    parameter("pml", "whether btl counts", |o, v| set(&mut o.network.pml, Some(v.to_owned()))),
    typed_only("btl", "FERRULE_TRANSPORTS, where Open MPI would obey it",
        |o, v| set(&mut o.network.btl, Some(v.to_owned()))),
    typed_only("btl_tcp_if_include", "FERRULE_INTERFACES, if it names interfaces", interfaces),
    typed_only("btl_vader_single_copy_mechanism btl_sm_single_copy_mechanism", "FERRULE_KERNEL_COPY=0, if it is none",
        |o, v| if v == "none" { o.set_for_all("FERRULE_KERNEL_COPY", "0") } else { Ok(()) }),
    typed_only("plm_rsh_agent plm_ssh_agent", "--launcher-exec", |o, v| set(&mut o.ssh, Some(v.to_owned()))),
    typed_only("plm_rsh_args plm_ssh_args", "--bootstrap-exec-args", |o, v| set(&mut o.ssh_args, v.to_owned())),
];

/// The parameters of `btl_openib_` that the library reads from its environment.
const FOR_VERBS: &str = "if_include if_exclude gid_index ipaddr_include ipaddr_exclude pkey ib_pkey_val \
                         ib_service_level mtu ib_mtu ib_timeout ib_retry_count max_btls";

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

pub fn read_environment(options: &mut Options) -> Result<()> {
    for parameter in PARAMETERS.iter().filter(|parameter| parameter.is_variable) {
        let spellings = |name| ["OMPI", "PRTE"].map(|prefix| format!("{prefix}_MCA_{name}"));
        for name in parameter.names.split(' ').flat_map(spellings) {
            if let Some(value) = variable(&name) {
                (parameter.apply)(options, &value.to_string_lossy()).context(name)?;
            }
        }
    }
    Ok(())
}

pub fn apply(options: &mut Options, name: &str, value: &str) -> Result<()> {
    match PARAMETERS.iter().find(|parameter| parameter.names.split(' ').any(|it| it == name)) {
        Some(parameter) => (parameter.apply)(options, value).context(name.to_owned()),
        None if name
            .strip_prefix("btl_openib_")
            .is_some_and(|it| FOR_VERBS.split(' ').any(|known| known == it)) =>
        {
            options.set_for_all(format!("OMPI_MCA_{name}"), value)
        }
        None => options.ignore(format!("--mca {name} {value}")),
    }
}

fn interfaces(options: &mut Options, list: &str) -> Result<()> {
    // Ferrule takes names of interfaces, not subnets.
    match list.contains('/') {
        true => options.ignore(format!("--mca btl_tcp_if_include {list}")),
        false => set(&mut options.network.interfaces, Some(list.to_owned())),
    }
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
