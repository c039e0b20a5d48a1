//! The page's pictures, as SVG whose size does not grow with the job.

use std::collections::{BTreeMap, BTreeSet};

use super::summary::{Rank, Summary};
use super::words::time;
use crate::record::share;

/// Beyond so many ranks, a bar stands for several.
const MOST_BARS: u32 = 256;

/// Each shade of a map stands for four times as much as the one before.
const SHADES: i32 = 6;
const SHADE_RATIO: f64 = 4.0;

const MOST_LABELS: u32 = 8;

/// A step between labels that is a power of two.
fn label_step(size: u32) -> usize {
    size.div_ceil(MOST_LABELS).next_power_of_two() as usize
}

fn label(x: f64, y: f64, anchor: &str, text: impl std::fmt::Display) -> String {
    format!("<text x='{x:.1}' y='{y:.1}' text-anchor='{anchor}'>{text}</text>")
}

pub fn ranks_per_bar(size: u32) -> u32 {
    size.div_ceil(MOST_BARS)
}

/// A bar for each rank. Where it stands for several, it shows the one that waits least, which is
/// the one that the others may be waiting for.
pub fn time_by_rank(summary: &Summary) -> String {
    const LEFT: f64 = 60.0;
    const TOP: f64 = 22.0;
    const WIDTH: f64 = 920.0;
    const HEIGHT: f64 = 200.0;
    let per_bar = ranks_per_bar(summary.size);
    let step = WIDTH / f64::from(summary.size.div_ceil(per_bar));
    let left_of = |rank: u32| LEFT + f64::from(rank / per_bar) * step;
    let width = if step > 8.0 { step * 0.8 } else { step };
    let mut svg = "<svg viewBox='0 0 1000 262' role='img' aria-label='Time by rank'>".to_owned();

    let mut paths = [const { String::new() }; 3];
    for group in summary.ranks.chunk_by(|a, b| a.rank / per_bar == b.rank / per_bar) {
        let shown = group.iter().min_by(|a, b| a.waiting_seconds.total_cmp(&b.waiting_seconds));
        let &Rank { rank, seconds, mpi_seconds, waiting_seconds, .. } = shown.expect("it has one");
        let (x, mut y) = (left_of(rank) + (step - width) / 2.0, TOP + HEIGHT);
        let parts = [seconds - mpi_seconds, mpi_seconds - waiting_seconds, waiting_seconds];
        for (path, part) in paths.iter_mut().zip(parts) {
            let height = HEIGHT * share(part, summary.seconds);
            y -= height;
            *path += &format!("M{x:.2} {y:.1}h{width:.2}v{height:.1}h-{width:.2}z");
        }
    }
    for (class, path) in ["outside", "moving", "waiting"].into_iter().zip(paths) {
        svg += &format!("<path class='{class}' d='{path}'/>");
    }
    for part in [0.0, 0.5, 1.0] {
        let y = TOP + HEIGHT * (1.0 - part) + 4.0;
        svg += &label(LEFT - 6.0, y, "end", time(part * summary.seconds));
    }
    for rank in (0..summary.size).step_by(label_step(summary.size.div_ceil(2))) {
        svg += &label(left_of(rank) + step / 2.0, TOP + HEIGHT + 16.0, "middle", rank);
    }
    let named = summary.findings.iter().flat_map(|finding| &finding.ranks);
    for bar in BTreeSet::from_iter(named.map(|rank| rank / per_bar)) {
        let x = left_of(bar * per_bar) + step / 2.0;
        svg += &format!("<path class='named' d='M{x:.1} {}l-6-11h12z'/>", TOP - 3.0);
    }
    svg + &label(LEFT + WIDTH / 2.0, TOP + HEIGHT + 35.0, "middle", "rank") + "</svg>"
}

/// A square of blocks, shaded by their values. `axes` name its rows and its columns.
pub fn map(
    summary: &Summary,
    cells: &[(u32, u32, f64)],
    [rows, columns]: [&str; 2],
    show: fn(f64) -> String,
) -> String {
    const LEFT: f64 = 64.0;
    const TOP: f64 = 42.0;
    const SIDE: f64 = 400.0;
    let per_block = summary.map.ranks_per_block;
    let step = SIDE / f64::from(summary.size.div_ceil(per_block));
    let most = cells.iter().map(|cell| cell.2).fold(0.0, f64::max);
    let shade = |value: f64| (SHADES - 1 - (most / value).log(SHADE_RATIO) as i32).max(0);

    let mut paths = BTreeMap::<i32, String>::new();
    let is_run = |a: &(u32, u32, f64), b: &(u32, u32, f64)| {
        (a.0, a.1 + 1, shade(a.2)) == (b.0, b.1, shade(b.2))
    };
    for run in cells.chunk_by(is_run) {
        let ((row, column, value), len) = (run[0], run.len());
        *paths.entry(shade(value)).or_default() += &format!("M{column} {row}h{len}v1h-{len}z");
    }
    let mut svg = format!(
        "<svg viewBox='0 0 490 490' role='img' aria-label='{rows} by {columns}'>\
         <rect class='frame' x='{LEFT}' y='{TOP}' width='{SIDE}' height='{SIDE}'/>\
         <g transform='translate({LEFT} {TOP}) scale({step})'>"
    );
    svg.extend(paths.iter().map(|(shade, path)| format!("<path class='s{shade}' d='{path}'/>")));
    svg += "</g>";
    for rank in (0..summary.size).step_by(label_step(summary.size)) {
        let at = (f64::from(rank / per_block) + 0.5) * step;
        svg += &label(LEFT + at, TOP - 6.0, "middle", rank);
        svg += &label(LEFT - 6.0, TOP + at + 4.0, "end", rank);
    }
    svg += &label(LEFT + SIDE / 2.0, 14.0, "middle", columns);
    let rows = label(-TOP - SIDE / 2.0, 14.0, "middle", rows);
    svg += &format!("<g transform='rotate(-90)'>{rows}</g>");
    for shade in (0..SHADES).filter(|_| most > 0.0) {
        let (width, y) = (SIDE / f64::from(SHADES), TOP + SIDE + 12.0);
        let x = LEFT + f64::from(shade) * width;
        svg += &format!("<path class='s{shade}' d='M{x:.1} {y}h{width:.1}v10h-{width:.1}z'/>");
        svg +=
            &label(x + width, y + 26.0, "end", show(most / SHADE_RATIO.powi(SHADES - 1 - shade)));
    }
    svg + "</svg>"
}
