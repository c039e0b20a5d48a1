//! Medians, spreads and ratios.
//!
//! A virtual machine's host moves its cores about, and every time follows the distance between
//! them. So only batches of one *placement* are compared.

use crate::cases;
use crate::results::{Measured, Results, Sample};

/// Fewer samples than this of a placement say too little.
const ENOUGH: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// The cores did not move, or it is unknown.
    Any,
    Near,
    Far,
}

impl Placement {
    pub fn name(self) -> &'static str {
        match self {
            Self::Any => "",
            Self::Near => "near",
            Self::Far => "far",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Figure {
    pub median: f64,
    /// The distance between the quartiles, over the median.
    pub spread: f64,
    pub samples: usize,
}

pub struct Row<'a> {
    pub case: &'a Measured,
    pub placement: Placement,
    /// By MPI.
    pub figures: Vec<Option<Figure>>,
}

impl Row<'_> {
    /// The best other MPI's time over Ferrule's. There is none unless each that ran has a figure.
    pub fn ratio(&self) -> Option<f64> {
        let mut all = self.figures.iter().zip(&self.case.series);
        all.all(|(figure, series)| figure.is_some() || series.samples.is_empty()).then_some(())?;
        let best = self.figures[1..].iter().flatten().map(|it| it.median).min_by(f64::total_cmp)?;
        Some(best / self.figures[0]?.median)
    }

    pub fn bytes_per_second(&self) -> Option<f64> {
        cases::find(&self.case.name).filter(|kind| kind.has_bandwidth && self.case.size > 0)?;
        Some(self.case.size as f64 / self.figures[0]?.median)
    }

    /// What the bare machine takes for this case, if `rows` have measured it.
    pub fn floor(&self, rows: &[Row]) -> Option<f64> {
        let measured = |name, size| {
            let is_it = |row: &&Row| {
                (&*row.case.name, row.case.size, row.placement) == (name, size, self.placement)
            };
            Some(rows.iter().find(is_it)?.figures[0]?.median)
        };
        match (&*self.case.name, self.case.size) {
            ("tcp-latency", size) => measured("socket", size),
            ("latency" | "barrier" | "allreduce", ..=64) => measured("cache-line", 0),
            ("latency" | "touched" | "strided" | "broadcast", size) => measured("memcpy", size),
            _ => None,
        }
    }
}

pub fn rows(results: &Results) -> Vec<Row<'_>> {
    let border = border(results);
    let placement = |sample: &Sample| match (sample.crossing, border) {
        (Some(both), Some(border)) => match both.map(|crossing| crossing < border) {
            [true, true] => Some(Placement::Near),
            [false, false] => Some(Placement::Far),
            _ => None,
        },
        _ => Some(Placement::Any),
    };
    let mut rows = Vec::new();
    for case in &results.cases {
        let row = |wanted: Option<Placement>| {
            let figures = case.series.iter().map(|series| {
                let chosen =
                    series.samples.iter().filter(|it| wanted.is_none() || placement(it) == wanted);
                figure(chosen.map(|sample| sample.seconds).collect())
                    .filter(|figure| wanted.is_none() || figure.samples >= ENOUGH)
            });
            Row { case, placement: wanted.unwrap_or(Placement::Any), figures: figures.collect() }
        };
        // With more ranks, the first two say little about the rest.
        let placements = [Placement::Near, Placement::Far].into_iter().filter(|_| case.ranks == 2);
        let placed = placements.map(|it| row(Some(it))).filter(|row| row.figures[0].is_some());
        let before = rows.len();
        rows.extend(placed);
        if rows.len() == before {
            rows.push(row(None));
        }
    }
    rows
}

/// The crossing time between near and far, if the run saw both.
fn border(results: &Results) -> Option<f64> {
    let pairs = results.cases.iter().filter(|case| case.ranks == 2);
    let samples = pairs.flat_map(|case| &case.series).flat_map(|series| &series.samples);
    let mut crossings = Vec::from_iter(samples.filter_map(|sample| sample.crossing).flatten());
    crossings.sort_by(f64::total_cmp);
    let (near, far) = (quantile(&crossings, 0.03)?, quantile(&crossings, 0.9)?);
    (far > 2.0 * near).then(|| (near * far).sqrt())
}

fn figure(mut times: Vec<f64>) -> Option<Figure> {
    times.sort_by(f64::total_cmp);
    let median = quantile(&times, 0.5)?;
    let spread = (quantile(&times, 0.75)? - quantile(&times, 0.25)?) / median;
    Some(Figure { median, spread, samples: times.len() })
}

fn quantile(sorted: &[f64], share: f64) -> Option<f64> {
    sorted.get((sorted.len() as f64 * share) as usize).copied()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::Series;

    #[test]
    fn only_batches_of_one_placement_are_compared() {
        let series = |near, far, moved| {
            let batches =
                [(near, [1.0, 1.0]), (far, [4.0, 4.0]), (moved, [1.0, 4.0])].repeat(ENOUGH);
            let sample = |(seconds, crossing)| Sample { seconds, crossing: Some(crossing) };
            Series { samples: batches.into_iter().map(sample).collect(), failure: None }
        };
        let series = vec![series(2.0, 8.0, 99.0), series(3.0, 8.0, 1.0), series(5.0, 4.0, 1.0)];
        let case = Measured { name: "latency".into(), size: 8, ranks: 2, series };
        let results = Results::new(vec![String::new(); 3], vec![case]);
        let ratios = Vec::from_iter(rows(&results).iter().map(|row| (row.placement, row.ratio())));
        assert_eq!(ratios, [(Placement::Near, Some(1.5)), (Placement::Far, Some(0.5))]);

        let mut results = results;
        results.cases[0].series[2].samples.retain(|sample| sample.seconds != 4.0);
        assert_eq!(Vec::from_iter(rows(&results).iter().map(Row::ratio)), [Some(1.5), None]);
    }
}
