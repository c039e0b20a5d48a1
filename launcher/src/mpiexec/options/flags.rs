//! Every option, with its help.

use std::ffi::OsString;
use std::fmt::Write;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::{Options, assignment, mapping, mca};
use crate::mpiexec::hosts::{parse_count, parse_list, read_file};

type Apply = fn(&mut Options, &[OsString]) -> Result<()>;

pub struct Flag {
    pub names: &'static [&'static str],
    /// A word for each value that follows.
    pub values: &'static str,
    help: &'static str,
    pub apply: Apply,
}

const fn flag(
    names: &'static [&'static str],
    values: &'static str,
    help: &'static str,
    apply: Apply,
) -> Flag {
    Flag { names, values, help, apply }
}

pub static FLAGS: &[Flag] = &[
    flag(
        &["n", "np", "c"],
        "N",
        "ranks of this program; the default is one for each slot",
        |o, v| count(v).map(|count| o.app().count = count),
    ),
    flag(&["host", "H"], "A,B:SLOTS", "hosts of this program", |o, v| {
        let hosts = o.app().hosts.get_or_insert_default();
        *hosts = format!("{hosts},{}", text(v)).trim_start_matches(',').to_owned();
        parse_list(hosts).map(drop)
    }),
    flag(&["hosts"], "A,B:SLOTS", "hosts of all programs", |o, v| {
        parse_list(&text(v)).map(|hosts| o.hosts = Some(hosts))
    }),
    flag(&["hostfile", "f"], "FILE", "hosts, one a line", hostfile),
    flag(&["machinefile"], "FILE", "the same; its counts hold against I_MPI_PERHOST", |o, v| {
        o.has_machinefile = true;
        hostfile(o, v)
    }),
    flag(&["ppn", "N", "npernode", "perhost"], "N", "ranks on each host", |o, v| {
        count(v).map(|count| o.distribution.per_node = Some(count))
    }),
    flag(
        &["map-by"],
        "HOW",
        "slot, node, a part of a node, or ppr:N:PART; add :PE=N for N cores a rank",
        |o, v| mapping::map_by(o, &text(v)),
    ),
    flag(&["bind-to"], "PART", "none, hwthread, core, l2cache, l3cache, numa or socket", |o, v| {
        mapping::bind_to(o, &text(v))
    }),
    flag(&["wdir", "wd"], "DIR", "working folder of this program", |o, v| {
        o.app().wdir = Some(v[0].clone().into());
        Ok(())
    }),
    flag(&["gwdir"], "DIR", "working folder of all programs", |o, v| {
        o.common.wdir = Some(v[0].clone().into());
        Ok(())
    }),
    flag(&["path"], "DIR:DIR", "where to look for this program before PATH", |o, v| {
        o.app().path = Some(v[0].clone());
        Ok(())
    }),
    flag(
        &["env"],
        "NAME VALUE",
        "a variable for this program; so is NAME=VALUE before it",
        |o, v| {
            o.app().env.push((v[0].clone(), v[1].clone()));
            Ok(())
        },
    ),
    flag(&["genv"], "NAME VALUE", "a variable for all programs", |o, v| {
        o.set_for_all(&v[0], &v[1]);
        Ok(())
    }),
    flag(&["x"], "NAME[=VALUE]", "the same; every variable is passed on anyway", |o, v| {
        o.env.extend(assignment(&v[0]).or_else(|| Some((v[0].clone(), std::env::var_os(&v[0])?))));
        Ok(())
    }),
    flag(&["genvlist", "envlist"], "A,B", "pass only these variables to other hosts", |o, v| {
        o.env_list.get_or_insert_default().extend(text(v).split(',').map(str::to_owned));
        Ok(())
    }),
    flag(&["genvnone", "envnone"], "", "pass no variables to other hosts", |o, _| {
        o.env_list.get_or_insert_default();
        Ok(())
    }),
    flag(&["l", "tag-output", "prepend-rank"], "", "put the rank before each line", |o, _| {
        o.label = true;
        Ok(())
    }),
    flag(&["stdin"], "RANK", "who reads standard input: a rank (0 by default), or none", |o, v| {
        let rank = Some(text(v)).filter(|rank| rank != "none").map(|rank| rank.parse());
        o.input_rank = rank.transpose().context("expected a rank or `none`")?;
        Ok(())
    }),
    flag(
        &["timeout"],
        "SECONDS",
        "then report what each rank waits for, and end the job",
        |o, v| {
            let seconds = text(v).parse().ok().filter(|seconds| (0.0..1e9).contains(seconds));
            let seconds =
                seconds.with_context(|| format!("expected a number of seconds, not {:?}", v[0]))?;
            o.timeout = (seconds > 0.0).then(|| Duration::from_secs_f64(seconds));
            Ok(())
        },
    ),
    flag(&["usize"], "N", "the value of MPI_UNIVERSE_SIZE", |o, v| {
        count(v).map(|size| o.universe_size = Some(size))
    }),
    flag(&["iface"], "NAME", "the network interfaces to use", |o, v| {
        o.set_for_all("FERRULE_INTERFACES", &v[0]);
        Ok(())
    }),
    flag(&["launcher", "bootstrap"], "HOW", "ssh, rsh or slurm", |o, v| {
        match text(v).as_str() {
            "ssh" => o.prefer_ssh = true,
            "rsh" => (o.prefer_ssh, o.ssh) = (true, o.ssh.take().or(Some("rsh".to_owned()))),
            "slurm" | "fork" => {}
            other => bail!("expected ssh, rsh or slurm, not {other:?}"),
        }
        Ok(())
    }),
    flag(&["launcher-exec", "bootstrap-exec"], "COMMAND", "what to run in place of ssh", |o, v| {
        o.ssh = Some(text(v));
        Ok(())
    }),
    flag(
        &["mca", "gmca", "omca", "prtemca", "pmixmca"],
        "NAME VALUE",
        "an Open MPI parameter",
        |o, v| mca::apply(o, &text(v), &text(&v[1..])),
    ),
    flag(
        &["report-bindings", "print-rank-map"],
        "",
        "print each rank's host and processors",
        |o, _| {
            o.binding.report = true;
            Ok(())
        },
    ),
    flag(
        &[
            "oversubscribe",
            "allow-run-as-root",
            "genvall",
            "envall",
            "use-hwthread-cpus",
            "q",
            "quiet",
        ],
        "",
        "accepted, and never needed",
        |_, _| Ok(()),
    ),
];

/// Other launchers' options that change nothing a program depends on, and how many values each has.
pub const IGNORED: &[(&str, usize)] = &[
    ("prefix", 1),
    ("rank-by", 1),
    ("display-map", 0),
    ("display-allocation", 0),
    ("enable-x", 0),
    ("disable-x", 0),
    ("print-all-exitcodes", 0),
    ("v", 0),
    ("verbose", 0),
];

fn text(values: &[OsString]) -> String {
    values[0].to_string_lossy().into_owned()
}

fn count(values: &[OsString]) -> Result<u32> {
    parse_count(&text(values))
}

fn hostfile(options: &mut Options, values: &[OsString]) -> Result<()> {
    match options.apps.len() {
        1 => options.hosts = Some(read_file(values[0].as_ref())?),
        _ => options.app().hostfile = Some(values[0].clone().into()),
    }
    Ok(())
}

pub fn help() -> String {
    let mut help =
        "usage: mpiexec [OPTION...] PROGRAM [ARGUMENT...] [: [OPTION...] PROGRAM ...]\n\n\
                    Options take one dash or two.\n\n"
            .to_owned();
    for flag in FLAGS {
        let usage = format!("-{} {}", flag.names.join(", -"), flag.values);
        let _ = writeln!(help, "  {}\n        {}", usage.trim_end(), flag.help);
    }
    help + "\nSIGQUIT (Ctrl-\\) prints what each rank waits for, and the job goes on.\n"
}
