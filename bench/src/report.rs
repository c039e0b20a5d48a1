//! The table and the CSV file.

use anyhow::Result;
use comfy_table::{CellAlignment, Table, presets};

use crate::cases::size_text;
use crate::results::Results;
use crate::summary::Row;

/// In Markdown, with a line below it for each failure.
pub fn table(results: &Results, rows: &[Row]) -> String {
    let mut columns = vec![
        column("Case", rows, |row| Some(row.case.name.clone())),
        column("Size", rows, |row| (row.case.size > 0).then(|| size_text(row.case.size))),
        column("Cores", rows, |row| Some(row.placement.name().to_owned())),
        column("Floor µs", rows, |row| row.floor(rows).map(microseconds)),
    ];
    for (at, mpi) in results.mpis.iter().enumerate() {
        columns.push(column(&format!("{mpi} µs"), rows, |row| {
            match &row.case.series[at].failure {
                Some(_) => Some("fails".to_owned()),
                None => row.figures[at].map(|figure| microseconds(figure.median)),
            }
        }));
        if at == 0 {
            let spread = |row: &Row| Some(format!("{:.0}%", row.figures[0]?.spread * 100.0));
            columns.push(column("Spread", rows, spread));
            columns.push(column("GB/s", rows, |row| Some(digits(row.bytes_per_second()? / 1e9))));
        }
    }
    columns.push(column("Ratio", rows, |row| row.ratio().map(|ratio| format!("{ratio:.2}"))));
    columns.retain(|cells| cells[1..].iter().any(|cell| !cell.is_empty()));

    let line = |at: usize| Vec::from_iter(columns.iter().map(|cells| &cells[at]));
    let mut table = Table::new();
    table.load_preset(presets::ASCII_MARKDOWN).set_header(line(0));
    table.add_rows((1..=rows.len()).map(line));
    table.column_iter_mut().skip(1).for_each(|it| it.set_cell_alignment(CellAlignment::Right));
    let mut text = format!("{table}\n");
    for case in &results.cases {
        for (mpi, series) in results.mpis.iter().zip(&case.series) {
            if let Some(failure) = &series.failure {
                text += &format!("\n{mpi} fails {}:{}: {failure}", case.name, size_text(case.size));
            }
        }
    }
    text
}

fn column(title: &str, rows: &[Row], cell: impl Fn(&Row) -> Option<String>) -> Vec<String> {
    let cells = rows.iter().map(|row| cell(row).unwrap_or_default());
    [title.replace('|', "\\|")].into_iter().chain(cells).collect()
}

fn microseconds(seconds: f64) -> String {
    digits(seconds * 1e6)
}

/// Three significant digits, or all before the point.
fn digits(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.log10().floor()).clamp(0.0, 4.0) as usize)
}

pub fn csv(results: &Results, rows: &[Row]) -> Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer
        .write_record(["case", "size", "ranks", "cores", "mpi", "seconds", "spread", "samples"])?;
    for Row { case, placement, figures } in rows {
        for (mpi, figure) in results.mpis.iter().zip(figures) {
            if let Some(figure) = figure {
                let what = (&case.name, case.size, case.ranks, placement.name(), mpi);
                writer.serialize((what, figure.median, figure.spread, figure.samples))?;
            }
        }
    }
    Ok(writer.into_inner()?)
}
