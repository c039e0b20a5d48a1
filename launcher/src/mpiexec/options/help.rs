//! The text of `--help`, from the tables that the parser uses. The manual page is made from it.

use std::fmt::Write;

use super::flags::{Action, GROUPS};
use super::{mca, pinning, variables};

const INTRODUCTION: &str = "\
Starts an MPI job

Usage: mpiexec [OPTION...] PROGRAM [ARGUMENT...] [: [OPTION...] PROGRAM ...]

It takes the options of MPICH's Hydra, Intel MPI and Open MPI 4 and 5, with one dash or two. A colon
separates the programs of one job. It needs no option to run as root, or with more ranks than cores.

Without hosts, it uses the nodes of the batch job, or else this machine. Without options for
binding, each rank gets an equal share of its node's cores.
";

const CONCLUSION: &str = "
Signals:
  SIGINT, SIGTERM, SIGHUP
          are passed on, and end the job. After the first two it has as long as it needs; a second signal kills it
  SIGUSR1, SIGUSR2, SIGALRM, SIGABRT, SIGURG, SIGXCPU
          are passed on
  SIGTSTP, SIGCONT
          stop and resume every rank
  SIGQUIT
          prints what each rank waits for, and the job goes on
";

pub fn text() -> String {
    let mut help = INTRODUCTION.to_owned();
    for (title, flags) in GROUPS {
        let entries = flags.iter().map(|flag| {
            let names = flag.names().map(|name| format!("{}{name}", dashes(name)));
            let usage = format!("{} {}", Vec::from_iter(names).join(", "), flag.values);
            let start = if matches!(flag.action, Action::Refuse) { "refused: " } else { "" };
            (usage, format!("{start}{}", flag.help))
        });
        section(&mut help, title, entries);
    }
    for (title, is_variable) in [
        ("Parameters of --mca, which OMPI_MCA_NAME and PRTE_MCA_NAME set too", true),
        ("Other parameters of --mca", false),
    ] {
        let parameters = mca::PARAMETERS.iter().filter(|it| it.is_variable == is_variable);
        section(&mut help, title, parameters.map(|it| (it.names.replace(' ', ", "), it.meaning)));
    }
    let others = variables::VARIABLES.iter().map(|&(name, meaning, _)| (name, meaning));
    let special = [
        ("I_MPI_PERHOST", "the default for --ppn: a number, allcores or all"),
        ("HYDRA_HOST_FILE, I_MPI_HYDRA_HOST_FILE", "the default for --hostfile"),
        ("I_MPI_HYDRA_HOSTS_GROUP", "the default for --hosts"),
        ("HYDRA_CONFIG_FILE", "--configfile, for a command line that names no program"),
        ("MPIEXEC_UNIVERSE_SIZE", "the default for --usize"),
    ];
    section(&mut help, "Environment", pinning::VARIABLES.into_iter().chain(special).chain(others));
    help + CONCLUSION
}

fn dashes(name: &str) -> &'static str {
    if name.len() <= 2 { "-" } else { "--" }
}

fn section(
    help: &mut String,
    title: &str,
    entries: impl Iterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
) {
    let _ = writeln!(help, "\n{title}:");
    for (term, meaning) in entries {
        let _ = writeln!(help, "  {}\n          {}", term.as_ref().trim_end(), meaning.as_ref());
    }
}
