//! The report as one HTML page, which has no script and loads nothing.

use super::summary::{Pair, Summary};
use super::words::{bytes, number, percent, shortened, time};
use super::{charts, text};
use crate::record::keep_greatest;

const MOST_CALLS: usize = 12;
const MOST_PAIRS: usize = 8;
/// A call site with less of its function's time is left out, unless it is the first.
const LEAST_SITE_SHARE: f64 = 0.05;
const LONGEST_PLACE: usize = 200;

/// Even a name that slipped past [`escaped`] could then run nothing and fetch nothing.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

pub fn write(summary: &Summary) -> String {
    let title = escaped(&text::title(summary));
    let mut page = format!(
        "<!DOCTYPE html>\n<html lang='en'><meta charset='utf-8'>\n\
         <meta http-equiv='Content-Security-Policy' content=\"{POLICY}\">\n\
         <meta name='viewport' content='width=device-width'>\n\
         <title>Profile of {title}</title>\n<style>\n{}</style>\n<h1>Profile of {title}</h1>\n",
        include_str!("page.css")
    );
    let lines = text::caveat(summary).into_iter().chain([text::shares(summary).join(" ")]);
    let lines = lines.chain(text::no_culprit(summary).map(str::to_owned));
    page.extend(lines.map(|line| format!("<p>{}</p>\n", escaped(&line))));
    for finding in &summary.findings {
        let (text, fix) = (escaped(&finding.text), escaped(&finding.fix));
        page += &format!("<div class='finding'><p>{text}</p><p><b>Fix:</b> {fix}</p></div>\n");
    }
    page + &time_by_rank(summary) + &calls(summary) + &maps(summary) + "</html>\n"
}

fn escaped(text: &str) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
    entities.into_iter().fold(text.to_owned(), |text, (c, entity)| text.replace(c, entity))
}

fn table<const N: usize>(
    class: &str,
    heads: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let heads = heads.map(|head| format!("<th>{head}")).concat();
    let row = |row: [String; N]| row.map(|cell| format!("<td>{}", escaped(&cell))).concat();
    let rows = String::from_iter(rows.map(|cells| format!("<tr>{}\n", row(cells))));
    format!("<table class='{class}'><tr>{heads}\n{rows}</table>\n")
}

fn time_by_rank(summary: &Summary) -> String {
    let grouping = match charts::ranks_per_bar(summary.size) {
        1 => String::new(),
        ranks => format!("A bar stands for {ranks} ranks, and shows the one that waits least. "),
    };
    format!(
        "<h2>Time by rank</h2>\n<p><i class='outside'></i>outside MPI<i class='moving'></i>moving data\
         <i class='waiting'></i>waiting</p>\n{}\n\
         <p class='note'>{grouping}A triangle marks each rank that is named above.</p>\n",
        charts::time_by_rank(summary)
    )
}

fn calls(summary: &Summary) -> String {
    let rows = summary.calls.iter().take(MOST_CALLS).map(|call| {
        let [share, waiting, count, size] = text::figures(summary, call);
        let largest = if call.bytes > 0 { bytes(call.largest_bytes as f64) } else { size.clone() };
        let shown = call.sites.iter().filter(|site| site.share >= LEAST_SITE_SHARE).count().max(1);
        let sites = call.sites.iter().take(shown).map(|site| {
            format!("{} {}", percent(site.share), shortened(&site.place, LONGEST_PLACE))
        });
        [call.name.clone(), share, waiting, count, size, largest, Vec::from_iter(sites).join("\n")]
    });
    let heads = ["Call", "Time", "Waiting", "Calls", "Mean size", "Largest", "Called from"];
    format!(
        "<h2>The calls that cost most</h2>\n{}\
         <p class='note'>Time and waiting are shares of the whole time of all ranks.</p>\n",
        table("calls", heads, rows)
    )
}

fn maps(summary: &Summary) -> String {
    let greatest = |weight: fn(&Pair) -> f64| {
        let mut pairs = Vec::from_iter(summary.pairs.iter().filter(|pair| weight(pair) > 0.0));
        keep_greatest(&mut pairs, MOST_PAIRS, |pair| weight(pair));
        pairs.into_iter()
    };
    let senders = greatest(|it| (it.sent_bytes + it.fetched_bytes) as f64).map(|it| {
        let amount = bytes((it.sent_bytes + it.fetched_bytes) as f64);
        [it.rank.to_string(), it.peer.to_string(), number(it.messages), amount]
    });
    let waiters = greatest(|it| it.waiting_seconds)
        .map(|it| [it.rank.to_string(), it.peer.to_string(), time(it.waiting_seconds)]);
    let sent = summary.map.bytes.iter().map(|&(row, column, bytes)| (row, column, bytes as f64));
    let grouping = match summary.map.ranks_per_block {
        1 => String::new(),
        ranks => format!("A cell is the sum over {ranks} ranks each way. "),
    };
    format!(
        "<div class='pair'><div><h2>Who sends to whom</h2>\n{}\n{}</div>\n\
         <div><h2>Who waits for whom</h2>\n{}\n{}</div></div>\n\
         <p class='note'>{grouping}Collectives that go through a node's shared memory send no messages. \
         Written by Ferrule {}.</p>\n",
        charts::map(summary, &Vec::from_iter(sent), ["sender", "receiver"], bytes),
        table("pairs", ["Rank", "Peer", "Messages", "Bytes"], senders),
        charts::map(summary, &summary.map.waiting_seconds, ["waiter", "waited for"], time),
        table("pairs", ["Rank", "Waited for", "Time"], waiters),
        summary.version,
    )
}
