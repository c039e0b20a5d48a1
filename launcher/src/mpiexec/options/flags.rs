//! Every option of Hydra, Intel MPI and Open MPI: what it does here, and its help.

use std::ffi::OsString;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::Signal;

use super::Launcher::{self, Hydra, Intel, OpenMpi};
use super::output::{self, Readers};
use super::{Options, environment, is_default_memory_policy, mapping, mca, pinning, set};
use crate::mpiexec::hosts::{parse_count, parse_list, read_file};
use crate::mpiexec::pattern::Pattern;
use crate::mpiexec::protocol::Stream;
use crate::mpiexec::signals;

type Apply = fn(&mut Options, &[OsString]) -> Result<()>;

#[derive(Clone, Copy)]
pub enum Action {
    Apply(Apply),
    /// What it asks for is so anyway, or is about a part of the other launcher that ours lacks.
    Accept,
    /// The job can run without it. One line lists such options.
    Ignore,
    /// Its help says what to write instead.
    Refuse,
    /// The parser reads programs from the file.
    ReadPrograms,
    /// The parser reads options and `--mca` parameters from the files.
    ReadOptions,
    PrintHelp,
    PrintVersion,
}

pub struct Flag {
    names: &'static str,
    /// A word for each value that follows.
    pub values: &'static str,
    pub help: &'static str,
    pub action: Action,
    /// The launcher that a command line with this option must have been written for.
    pub launcher: Option<Launcher>,
}

impl Flag {
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.names.split(' ')
    }

    const fn of(self, launcher: Launcher) -> Self {
        Self { launcher: Some(launcher), ..self }
    }
}

pub fn all() -> impl Iterator<Item = &'static Flag> {
    GROUPS.iter().flat_map(|(_, flags)| *flags)
}

type Text = &'static str;

const fn row(names: Text, values: Text, help: Text, action: Action) -> Flag {
    Flag { names, values, help, action, launcher: None }
}

const fn flag(names: Text, values: Text, help: Text, apply: Apply) -> Flag {
    row(names, values, help, Action::Apply(apply))
}

const fn accept(names: Text, values: Text, why: Text) -> Flag {
    row(names, values, why, Action::Accept)
}

const fn ignore(names: Text, values: Text, why: Text) -> Flag {
    row(names, values, why, Action::Ignore)
}

const fn refuse(names: Text, values: Text, advice: Text) -> Flag {
    row(names, values, advice, Action::Refuse)
}

pub static GROUPS: [(&str, &[Flag]); 10] = [
    ("Programs", PROGRAMS),
    ("Hosts", HOSTS),
    ("Mapping and binding", MAPPING),
    ("The ranks' variables", VARIABLES),
    ("Input and output", OUTPUT),
    ("Starting and ending", CONTROL),
    ("Reports", REPORTS),
    ("Options that change nothing here", NEEDLESS),
    ("Options that are ignored, with a line that says so", IGNORED),
    ("Options that are refused", REFUSED),
];

#[rustfmt::skip]
const PROGRAMS: &[Flag] = &[
    flag("n np c", "N", "ranks of this program; the default is one for each slot",
        |o, v| count(v).map(|count| o.app().count = count)),
    row("configfile app", "FILE", "programs and their options, one a line", Action::ReadPrograms),
    flag("wdir wd", "DIR", "working folder of this program", |o, v| set(&mut o.app().wdir, path(v))),
    flag("gwdir", "DIR", "working folder of all programs", |o, v| set(&mut o.common.wdir, path(v))).of(Intel),
    flag("path", "DIR:DIR", "where to look for this program before PATH", |o, v| set(&mut o.app().path, path(v))),
    flag("gpath", "DIR:DIR", "the same for all programs", |o, v| set(&mut o.common.path, path(v))).of(Intel),
    flag("usize", "N", "the value of MPI_UNIVERSE_SIZE; SYSTEM and INFINITE give the number of slots", universe_size),
];

#[rustfmt::skip]
const HOSTS: &[Flag] = &[
    flag("host", "A,B:SLOTS", "hosts of this program. The first program's also serve those that name none", host),
    flag("H", "A,B:SLOTS", "the same", host).of(OpenMpi),
    flag("hosts hostlist", "A,B:SLOTS", "hosts of all programs", hosts).of(Hydra),
    flag("hosts-group", "A[1-4],B", "the same", hosts).of(Intel),
    flag("hostfile", "FILE", "hosts, one a line: NAME, NAME:SLOTS or NAME slots=SLOTS", hostfile),
    flag("f", "FILE", "the same", hostfile).of(Hydra),
    flag("machinefile machine machines machinelist", "FILE", "the same; its counts hold against I_MPI_PERHOST",
        |o, v| set(&mut o.has_machinefile, true).and(hostfile(o, v))),
    flag("default-hostfile", "FILE", "hosts for a job that has none from anywhere else",
        |o, v| set(&mut o.default_hostfile, path(v))).of(OpenMpi),
    flag("rmk", "NAME", "user disregards the batch system's hosts; any other is found by itself",
        |o, v| set(&mut o.ignores_scheduler, text(v) == "user")).of(Hydra),
    flag("nolocal skip-launch-node", "", "run no rank on this host", |o, _| set(&mut o.placement.skips_local, true)),
    flag("max-vm-size", "N", "use only the first N hosts", |o, v| set(&mut o.placement.max_hosts, Some(count(v)?))).of(OpenMpi),
    flag("order-nodes", "HOW", "sort the hosts by their slots: ascending or descending", order_nodes).of(Hydra),
    flag("oversubscribe", "", "allow more ranks than slots, which is the default",
        |o, _| set(&mut o.placement.keeps_to_slots, false)).of(OpenMpi),
    flag("nooversubscribe", "", "refuse more ranks than slots", |o, _| set(&mut o.placement.keeps_to_slots, true)).of(OpenMpi),
];

#[rustfmt::skip]
const MAPPING: &[Flag] = &[
    flag("ppn", "N", "ranks on each host", |o, v| mapping::per_node(o, &text(v))).of(Hydra),
    flag("perhost grr", "N", "the same", |o, v| mapping::per_node(o, &text(v))).of(Intel),
    flag("N npernode", "N", "the same", |o, v| mapping::per_node(o, &text(v))).of(OpenMpi),
    flag("rr", "", "one rank on each host in turn", |o, _| mapping::per_node(o, "1")).of(Intel),
    flag("pernode", "", "one rank on each host", |o, _| mapping::per_node(o, "1")).of(OpenMpi),
    flag("map-by mapby", "HOW[:QUALIFIER]...",
        "slot, node, PART, PART:N, ppr:N:PART, seq, rankfile or pe-list=LIST. The qualifiers are PE=N, SPAN, \
         FILE=PATH, ORDERED, NOLOCAL, HWTCPUS, CORECPUS, OVERSUBSCRIBE and NOOVERSUBSCRIBE",
        |o, v| mapping::map_by(o, &text(v))),
    flag("rank-by rankby", "HOW", "the order of ranks: slot, node, fill, span, PART, PART:FILL or PART:SPAN",
        |o, v| mapping::rank_by(o, &text(v))).of(OpenMpi),
    flag("bind-to bindto", "WHAT",
        "none, PART, PART:N, rr, user:0+2,1-3 or cpu-list:ordered. A PART is hwthread, core, l1cache, l2cache, \
         l3cache, numa, socket, package or machine",
        |o, v| mapping::bind_to(o, &text(v))),
    flag("binding", "WHAT", "the same, or Intel MPI's pin=;cell=;map=;domain=;order=",
        |o, v| pinning::binding_option(o, &text(v))),
    flag("cpu-bind", "N|list:LIST:LIST...", "N hardware threads for each rank, or a list for each",
        |o, v| pinning::cpu_bind(o, &text(v))).of(Intel),
    flag("cpu-list cpu-set", "LIST", "the cores that each node's ranks share, counted from 0",
        |o, v| mapping::cpu_list(o, &text(v))).of(OpenMpi),
    flag("rankfile rf", "FILE", "each rank's host and cores, in lines like: rank 0=HOST slot=SOCKET:CORES",
        |o, v| mapping::rank_file(o, &v[0])).of(OpenMpi),
    flag("rankmap", "LIST", "the index of each rank's host, or blocks of (FIRST,HOSTS,RANKS)",
        |o, v| mapping::rank_map(o, &text(v))).of(Hydra),
    flag("use-hwthread-cpus", "", "count hardware threads where --map-by and the lists count cores",
        |o, _| set(&mut o.placement.counts_threads, true)).of(OpenMpi),
    flag("ppr", "N:PART", "--map-by ppr:N:PART", |o, v| mapping::map_by(o, &format!("ppr:{}", text(v)))),
    flag("npersocket", "N", "--map-by ppr:N:socket", |o, v| mapping::map_by(o, &format!("ppr:{}:socket", count(v)?))),
    flag("cpus-per-proc cpus-per-rank", "N", "--map-by :PE=N", |o, v| mapping::map_by(o, &format!(":pe={}", count(v)?))),
    flag("byslot", "", "--map-by slot", |o, _| mapping::map_by(o, "slot")),
    flag("bynode", "", "--map-by node", |o, _| mapping::map_by(o, "node")),
    flag("bycore", "", "--map-by core", |o, _| mapping::map_by(o, "core")).of(OpenMpi),
    flag("bysocket", "", "--map-by socket", |o, _| mapping::map_by(o, "socket")).of(OpenMpi),
    flag("bind-to-core", "", "--bind-to core", |o, _| mapping::bind_to(o, "core")).of(OpenMpi),
    flag("bind-to-socket", "", "--bind-to socket", |o, _| mapping::bind_to(o, "socket")).of(OpenMpi),
    flag("bind-to-none", "", "--bind-to none", |o, _| mapping::bind_to(o, "none")).of(OpenMpi),
    flag("membind", "POLICY", "none or firsttouch, which is what Linux does. For others, run the program by numactl", memory_policy),
    flag("gpus-per-proc", "N", "give each rank of a node its own N GPUs in CUDA_VISIBLE_DEVICES", gpus).of(Hydra),
];

#[rustfmt::skip]
const VARIABLES: &[Flag] = &[
    flag("env", "NAME VALUE", "a variable for this program; so is NAME=VALUE before it", program_variable),
    flag("genv", "NAME VALUE", "a variable for all programs", |o, v| o.set_for_all(&v[0], &v[1])),
    flag("x set-env", "NAME[=VALUE]", "the same; every variable is passed on anyway",
        |o, v| environment::export(o, &v[0])).of(OpenMpi),
    flag("prepend-env", "NAME[:] VALUE", "put VALUE and the separator before the variable's value",
        |o, v| environment::extend(o, v, true)).of(OpenMpi),
    flag("append-env", "NAME[:] VALUE", "the same, after it", |o, v| environment::extend(o, v, false)).of(OpenMpi),
    flag("genvlist", "A,B", "pass only these variables to other hosts", |o, v| o.filter.pass(&text(v))),
    flag("genvnone", "", "pass no variables to other hosts", |o, _| o.filter.pass("")),
    flag("genvall", "", "pass all variables, which is the default", |o, _| o.filter.pass("*")),
    flag("genvexcl unset-env", "A,B*", "give no rank these variables", |o, v| o.filter.exclude(&text(v))),
    flag("envlist", "A,B", "--genvlist for this program", |o, v| o.section().filter.pass(&text(v))),
    flag("envnone", "", "--genvnone for this program", |o, _| o.section().filter.pass("")),
    flag("envall", "", "--genvall for this program", |o, _| o.section().filter.pass("*")),
    flag("envexcl", "A,B*", "--genvexcl for this program", |o, v| o.section().filter.exclude(&text(v))),
    flag("mca gmca omca gomca prtemca pmixmca gpmixmca", "NAME VALUE", "an Open MPI parameter; see below",
        |o, v| mca::apply(o, &text(v), &text(&v[1..]))).of(OpenMpi),
    row("tune am amca", "FILE,FILE", "files of -x and --mca options, or of NAME = VALUE parameters. Intel's .dat is ignored",
        Action::ReadOptions),
    flag("iface", "NAME", "the network interfaces to use", |o, v| o.set_for_all("FERRULE_INTERFACES", &v[0])),
];

#[rustfmt::skip]
const OUTPUT: &[Flag] = &[
    flag("stdin s", "RANKS", "who reads standard input: ranks such as 0,2-4, all or none. The default is 0",
        |o, v| set(&mut o.readers, Readers::parse(&text(v))?)),
    flag("l prepend-rank", "", "put [RANK] before each line", |o, _| output::prepend_rank(o)),
    flag("tag-output", "", "put [JOB,RANK]<stdout>: before each line", |o, _| output::tag(o)),
    flag("prepend-pattern", "PATTERN",
        "put this before each line. %r is the rank, %g the job, %p the node's number, %h the host and %t the seconds",
        |o, v| set(&mut o.output.label, Pattern::parse(&v[0])?)),
    flag("prepend-timestamp", "", "put the time before each line, in Intel MPI's form", |o, _| output::prepend_timestamp(o)),
    flag("timestamp-output", "", "the same, in Open MPI's form", |o, _| output::timestamp(o)),
    flag("outfile-pattern outfile", "PATTERN", "write standard output to these files", |o, v| output::file_pattern(o, Stream::Out, &v[0])),
    flag("errfile-pattern errfile", "PATTERN", "write standard error to these files", |o, v| output::file_pattern(o, Stream::Err, &v[0])),
    flag("output-filename output-directory", "DIR[:nojobid,nocopy]", "copy the output to DIR/JOB/rank.RANK/stdout and stderr",
        |o, v| output::folder(o, &v[0])),
    flag("output", "LIST", "any of tag, tag-detailed, timestamp, merge-stderr-to-stdout, raw, dir=DIR and file=NAME, with :nocopy",
        |o, v| output::directives(o, &v[0])),
    flag("merge-stderr-to-stdout", "", "give each rank one stream for both", |o, _| set(&mut o.merges_errors, true)),
    flag("output-from", "RANK", "drop the output of all other ranks",
        |o, v| set(&mut o.output.only_rank, Some(text(v).parse().context("expected a rank")?))),
];

#[rustfmt::skip]
const CONTROL: &[Flag] = &[
    flag("timeout", "SECONDS", "then report what each rank waits for, and end the job", |o, v| o.set_timeout(&text(v))),
    flag("launcher bootstrap", "HOW", "ssh, rsh or slurm. The nodes of other batch systems are reached by ssh", launcher),
    flag("launcher-exec bootstrap-exec", "COMMAND", "what to run in place of ssh", |o, v| set(&mut o.ssh, Some(text(v)))),
    flag("bootstrap-exec-args", "OPTIONS", "further options for ssh", |o, v| set(&mut o.ssh_args, text(v))),
    flag("do-not-launch", "", "print each rank's host and processors, and start none", |o, _| dry_run(o)),
    flag("forward-signals", "LIST", "checks that these are among the signals that are passed on", forward_signals),
    flag("runtime-options rtos", "LIST", "donotlaunch and timeout=SECONDS are as those options", runtime_options).of(OpenMpi),
    flag("with-ft", "ulfm|mpi|no", "let the job go on when a rank fails", with_fault_tolerance),
    flag("enable-recovery", "", "the same", |o, _| o.tolerate_failures(true)),
    flag("disable-auto-cleanup dac", "", "the same, and the first such rank gives the exit status",
        |o, _| set(&mut o.deaths_are_failures, true).and(o.tolerate_failures(true))),
    flag("enable-auto-cleanup disable-recovery", "", "end the job when a rank fails, as is the default", |o, _| o.tolerate_failures(false)),
    flag("initial-errhandler", "NAME", "only mpi_errors_are_fatal and mpi_errors_abort", initial_handler),
];

#[rustfmt::skip]
const REPORTS: &[Flag] = &[
    flag("report-bindings print-rank-map display-map display-devel-map display-diffable-map", "",
        "print each rank's host and processors", |o, _| set(&mut o.reports_bindings, true)),
    flag("display", "LIST", "the same for map and bindings; other items are ignored", display),
    flag("profile", "", "print where the job's time went, and write it as JSON and HTML", |o, _| o.set_for_all("FERRULE_PROFILE", "1")),
    flag("profile-dir", "DIR", "the same, with the files in DIR", profile_folder),
    flag("report-pid", "FILE", "write the process id of mpiexec there; - is standard output and + standard error",
        |o, v| set(&mut o.pid_file, path(v))),
    row("h help", "", "print this text", Action::PrintHelp),
    row("V version info", "", "print the version", Action::PrintVersion),
];

#[rustfmt::skip]
const NEEDLESS: &[Flag] = &[
    accept("allow-run-as-root", "", "mpiexec runs as root without it").of(OpenMpi),
    accept("q quiet silent-abort no-aggregate-help", "", "a failure is reported once, in one line"),
    accept("ordered-output", "", "lines of different ranks never mix"),
    accept("get-stack-traces report-state-on-timeout", "", "--timeout always reports what each rank waits for"),
    accept("fwd-environment", "", "every variable is passed on"),
    accept("nameserver ompi-server", "ADDRESS", "published names need no server"),
    accept("localhost", "NAME", "other hosts need no name for this one"),
    accept("disable-hostname-propagation enable-hostname-propagation do-not-resolve", "", "each rank finds its own addresses"),
    accept("noprefix no-app-prefix noconf norc", "", "no prefix is added, and no file of default options is read"),
    accept("disable-x", "", "X is not forwarded"),
    accept("demux topolib personality branch-count tree-width pmi-connect launch-agent", "VALUE",
        "these choose among the inner workings of other launchers"),
    accept("pmi-port pmi-aggregate pmi-noaggregate novm fwd-mpirun-port use-regexp enable-instant-on-support hetero-nodes", "",
        "so do these"),
];

#[rustfmt::skip]
const IGNORED: &[Flag] = &[
    ignore("prefix pmix-prefix app-pmix-prefix", "DIR", "Ferrule has the same path on every host"),
    ignore("preload-binary hybrid-hosts", "", "no file is copied: each host looks for the program itself"),
    ignore("preload-files", "FILES", "nor are these copied"),
    ignore("enable-x", "", "to forward X, set FERRULE_SSH='ssh -X'"),
    ignore("report-child-jobs-separately", "", "a spawned job's failure gives the exit status too"),
    ignore("v verbose d debug debug-devel debug-daemons debug-daemons-file leave-session-attached show-progress prot", "",
        "set FERRULE_LOG=debug or FERRULE_STATS=1 to see what the ranks do"),
    ignore("display-allocation display-devel-allocation display-topo output-proctable print-all-exitcodes parseable parsable", "",
        "--report-bindings shows where ranks run, and the first failure is always reported"),
    ignore("report-uri report-events", "WHERE", "there is no server for tools to reach"),
    ignore("tmpdir", "DIR", "mpiexec keeps no session folder"),
    ignore("spawn-timeout", "SECONDS", "a slow start is waited for; --timeout limits the whole job"),
    ignore("stream-buffering", "MODE", "run the program by stdbuf to change how it buffers"),
    ignore("memory-alloc-kinds gpu-support", "VALUE", "CUDA's memory is always supported"),
    ignore("soft arch file pset", "VALUE", "the job gets all ranks that -n asks for, on the hosts given, in the usual process sets"),
    ignore("display-comm display-comm-finalize", "", "set FERRULE_STATS=1 to see which transports were used"),
];

#[rustfmt::skip]
const REFUSED: &[Flag] = &[
    refuse("gdb gdb-ia tv tva stop-on-exec stop-in-init stop-in-app", "",
        "start the ranks under the debugger, as in `mpiexec -n 2 xterm -e gdb ./program`"),
    refuse("gdba gdb-args debugger xterm", "VALUE", "start the ranks in windows, as in `mpiexec -n 2 xterm -e gdb ./program`"),
    refuse("gtool gtoolfile", "VALUE", "put the tool before the program, as in `mpiexec -n 1 valgrind ./program : -n 7 ./program`"),
    refuse("aps mps trace t trace-imbalance trace-pt2pt trace-collectives check_mpi check-mpi check", "",
        "these load Intel's tools; write --profile, or preload a tool with `-genv LD_PRELOAD LIBRARY`"),
    refuse("ilp64", "", "Fortran's INTEGER has 4 bytes in every call; build the program without -i8"),
    refuse("gpu-subdevs-per-proc", "N", "set ZE_AFFINITY_MASK in a script around the program, from MPI_LOCALRANKID"),
    refuse("cartofile cf", "FILE", "place the ranks with --rankfile"),
    refuse("add-host add-hostfile", "HOSTS", "name all hosts with --host or --hostfile"),
    refuse("dvm system-server set-sid no-ready-msg", "", "there is no lasting virtual machine; run each job by an mpiexec of its own"),
    refuse("hnp dvm-uri keepalive singleton test-suicide", "VALUE", "there is no lasting virtual machine; name the hosts with --hostfile"),
    refuse("continuous", "", "ranks are not started again; run mpiexec in a loop"),
    refuse("max-restarts", "N", "ranks are not started again; run mpiexec in a loop"),
    refuse("xml", "", "there is no XML output; --tag-output marks each line with its rank and stream"),
    refuse("xml-file", "FILE", "there is no XML output; --output-filename keeps each rank's streams apart"),
    refuse("index-argv-by-rank", "", "each rank finds its number in PMI_RANK"),
    refuse("set-cwd-to-session-dir", "", "there is no session folder; name one with --wdir"),
    refuse("umask", "MASK", "run `umask` in a script around the program"),
];

fn text(values: &[OsString]) -> String {
    values[0].to_string_lossy().into_owned()
}

fn path<T: From<OsString>>(values: &[OsString]) -> Option<T> {
    Some(values[0].clone().into())
}

fn count(values: &[OsString]) -> Result<u32> {
    parse_count(&text(values))
}

/// The items of a list, in lower case.
fn items(values: &[OsString]) -> Vec<String> {
    text(values).split(',').map(|item| item.trim().to_ascii_lowercase()).collect()
}

fn universe_size(options: &mut Options, values: &[OsString]) -> Result<()> {
    let is_default = ["system", "infinite", "0"].contains(&text(values).to_lowercase().as_str());
    set(&mut options.universe_size, if is_default { None } else { Some(count(values)?) })
}

fn host(options: &mut Options, values: &[OsString]) -> Result<()> {
    let hosts = options.app().hosts.get_or_insert_default();
    *hosts = format!("{hosts},{}", text(values)).trim_start_matches(',').to_owned();
    parse_list(hosts).map(drop)
}

fn hosts(options: &mut Options, values: &[OsString]) -> Result<()> {
    set(&mut options.hosts, Some(parse_list(&text(values))?))
}

fn hostfile(options: &mut Options, values: &[OsString]) -> Result<()> {
    match options.sections.len() {
        1 => set(&mut options.hosts, Some(read_file(values[0].as_ref())?)),
        _ => set(&mut options.app().hostfile, path(values)),
    }
}

fn order_nodes(options: &mut Options, values: &[OsString]) -> Result<()> {
    let order = text(values).to_ascii_lowercase();
    ensure!(
        ["ascending", "descending"].contains(&order.as_str()),
        "expected ascending or descending"
    );
    set(&mut options.placement.descends, Some(order == "descending"))
}

fn memory_policy(_: &mut Options, values: &[OsString]) -> Result<()> {
    ensure!(
        is_default_memory_policy(&text(values)),
        "put numactl before the program, as in `mpiexec -n 4 numactl --interleave=0,1 ./program`"
    );
    Ok(())
}

fn gpus(options: &mut Options, values: &[OsString]) -> Result<()> {
    let gpus = match text(values).to_ascii_lowercase().as_str() {
        "auto" => None,
        number => Some(number.parse().context("expected AUTO or a number of GPUs")?),
    };
    set(&mut options.gpus_per_rank, gpus)
}

fn program_variable(options: &mut Options, values: &[OsString]) -> Result<()> {
    options.app().env.push((values[0].clone(), values[1].clone()));
    Ok(())
}

fn launcher(options: &mut Options, values: &[OsString]) -> Result<()> {
    match text(values).as_str() {
        "ssh" => options.prefer_ssh = true,
        "rsh" => {
            options.prefer_ssh = true;
            options.ssh.get_or_insert("rsh".to_owned());
        }
        "slurm" | "srun" | "fork" => {}
        other @ ("ll" | "lsf" | "blaunch" | "sge" | "qrsh" | "pbs" | "pbsdsh" | "pdsh") => {
            options.ignore(format!("--launcher {other}"))?;
        }
        other => bail!("expected ssh, rsh or slurm, not {other:?}"),
    }
    Ok(())
}

fn dry_run(options: &mut Options) -> Result<()> {
    (options.is_dry_run, options.reports_bindings) = (true, true);
    Ok(())
}

fn forward_signals(options: &mut Options, values: &[OsString]) -> Result<()> {
    for name in items(values) {
        let by_name =
            || format!("SIG{}", name.trim_start_matches("sig").to_uppercase()).parse().ok();
        let signal = name.parse().ok().and_then(|number: i32| Signal::try_from(number).ok());
        match signal.or_else(by_name) {
            None if name == "none" => options.ignore("--forward-signals none")?,
            Some(signal) if signals::reaches_ranks(signal) => {}
            _ => bail!("{name:.80?} is not passed on; send SIGUSR1 or SIGUSR2"),
        }
    }
    Ok(())
}

fn runtime_options(options: &mut Options, values: &[OsString]) -> Result<()> {
    for item in items(values) {
        match item.split_once('=').unwrap_or((&item, "")) {
            ("donotlaunch", _) => dry_run(options)?,
            ("timeout", seconds) => options.set_timeout(seconds)?,
            ("report-state-on-timeout" | "get-stack-traces" | "fwd-environment", _) => {}
            ("exec-agent", _) => bail!("put the agent before the program"),
            (name, _) if name.starts_with("stop-") => bail!("start the ranks under a debugger"),
            ("autorestart" | "continuous" | "max-restarts", _) => bail!("run mpiexec in a loop"),
            _ => options.ignore(format!("--runtime-options {item}"))?,
        }
    }
    Ok(())
}

fn initial_handler(_: &mut Options, values: &[OsString]) -> Result<()> {
    let name = text(values).to_ascii_lowercase();
    ensure!(
        name.ends_with("fatal") || name.ends_with("abort"),
        "have the program call MPI_Comm_set_errhandler on MPI_COMM_WORLD and MPI_COMM_SELF"
    );
    Ok(())
}

fn with_fault_tolerance(options: &mut Options, values: &[OsString]) -> Result<()> {
    let is_on = match &*values[0].to_string_lossy().to_ascii_lowercase() {
        "ulfm" | "mpi" => true,
        other => super::switch(other).ok().context("it must be ulfm, mpi or no")?,
    };
    options.tolerate_failures(is_on)
}

fn profile_folder(options: &mut Options, values: &[OsString]) -> Result<()> {
    options.set_for_all("FERRULE_PROFILE", "1")?;
    options.set_for_all("FERRULE_PROFILE_DIR", std::path::absolute(&values[0])?)
}

fn display(options: &mut Options, values: &[OsString]) -> Result<()> {
    for item in items(values) {
        match item.starts_with("map") || item.starts_with("bind") {
            true => options.reports_bindings = true,
            false => options.ignore(format!("--display {item}"))?,
        }
    }
    Ok(())
}
