//! The report as one screen of text.

use super::finding::Kind;
use super::summary::{Function, Summary};
use super::words::{bytes, count, number, percent, shortened, time, wrapped};
use crate::record::share;

const WIDTH: usize = 100;
const MOST_CALLS: usize = 6;

/// Less waiting than this is not worth a remark.
const LITTLE_WAITING: f64 = 0.1;

pub fn write(summary: &Summary) -> String {
    let mut text = format!("profile of {}\n", title(summary));
    text.extend(caveat(summary).map(|caveat| wrapped("", &caveat, WIDTH)));
    text += &format!("{}\n\n", shares(summary).join("\n"));
    let calls = &summary.calls[..summary.calls.len().min(MOST_CALLS)];
    if !calls.is_empty() {
        let width = calls.iter().map(|call| call.name.len()).max().unwrap_or_default();
        let row = |[name, time, waiting, calls, size, place]: [&str; 6]| {
            let figures = format!("{name:width$} {time:>6} {waiting:>8} {calls:>11} {size:>10}  ");
            let place = shortened(place, WIDTH.saturating_sub(figures.len()).max(30));
            format!("{}\n", (figures + &place).trim_end())
        };
        text += &row(["Call", "Time", "Waiting", "Calls", "Mean size", "Mostly from"]);
        for call in calls {
            let [time, waiting, calls, size] = figures(summary, call);
            let place = call.sites.first().map_or("", |site| &site.place);
            text += &row([&call.name, &time, &waiting, &calls, &size, place]);
        }
        text += "\n";
    }
    text.extend(no_culprit(summary).map(|verdict| wrapped("", verdict, WIDTH)));
    for finding in &summary.findings {
        text += &(wrapped("* ", &finding.text, WIDTH) + &wrapped("  Fix: ", &finding.fix, WIDTH));
    }
    text
}

/// "lmp: 4 ranks on 1 host, 12.3 s"
pub fn title(summary: &Summary) -> String {
    let programs = Vec::from_iter(summary.programs.iter().map(String::as_str)).join(", ");
    let (ranks, hosts) = (count(summary.size as usize, "rank"), count(summary.hosts, "host"));
    format!("{}: {ranks} on {hosts}, {}", shortened(&programs, 50), time(summary.seconds))
}

/// What a job that has not ended well lacks.
pub fn caveat(summary: &Summary) -> Option<String> {
    let mut caveat = "The job did not finish, so this is what its ranks had saved.".to_owned();
    if let missing @ 1.. = summary.size as usize - summary.ranks.len() {
        caveat += &format!(" No record was found of {}.", count(missing, "rank"));
    }
    (!summary.complete).then_some(caveat)
}

pub fn shares(Summary { mpi_share: mpi, waiting_share: waiting, .. }: &Summary) -> [String; 2] {
    let [least, mean, most] = [mpi.least, mpi.mean, mpi.most].map(percent);
    let (moving, waiting) = (percent((mpi.mean - waiting.mean).max(0.0)), percent(waiting.mean));
    [
        format!("Time in MPI, over the ranks: least {least}, mean {mean}, most {most}."),
        format!("The mean is {waiting} waiting and {moving} moving data."),
    ]
}

/// Its time and its waiting as shares of the job's time, its count and its mean size.
pub fn figures(summary: &Summary, call: &Function) -> [String; 4] {
    let size = (call.bytes > 0).then(|| bytes(call.bytes as f64 / call.count as f64));
    let time = summary.share(call.seconds);
    let waiting = time * share(call.waiting_seconds, call.seconds);
    [percent(time), percent(waiting), number(call.count), size.unwrap_or("-".to_owned())]
}

/// What is said if neither a rank nor a link is to blame.
pub fn no_culprit(summary: &Summary) -> Option<&'static str> {
    let blames =
        summary.findings.iter().any(|it| matches!(it.kind, Kind::LateRank | Kind::SlowLink));
    match summary.waiting_share.mean < LITTLE_WAITING {
        _ if blames => None,
        true => Some("The ranks wait little for each other."),
        false => Some("No one rank or link was found to cause the waiting."),
    }
}
