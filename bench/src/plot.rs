//! The SVG plot: time against size, in a panel for each case that has several sizes.

use anyhow::{Result, ensure};
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::cases::size_text;
use crate::results::Results;
use crate::summary::Row;

const PANEL: (u32, u32) = (480, 340);

pub fn svg(results: &Results, rows: &[Row]) -> Result<String> {
    let mut rows = Vec::from_iter(rows.iter().filter(|row| row.case.size > 0));
    rows.sort_by_key(|row| (&row.case.name, row.placement.name(), row.case.size));
    let panels = rows.chunk_by(|a, b| (&a.case.name, a.placement) == (&b.case.name, b.placement));
    let panels = Vec::from_iter(panels.filter(|panel| panel.len() > 1));
    ensure!(!panels.is_empty(), "a plot needs a case with several sizes, such as latency:1-4M");
    let (down, across) = (panels.len().div_ceil(2), panels.len().min(2));

    let mut text = String::new();
    let size = (PANEL.0 * across as u32, PANEL.1 * down as u32);
    let page = SVGBackend::with_string(&mut text, size).into_drawing_area();
    page.fill(&WHITE)?;
    for (area, panel) in page.split_evenly((down, across)).into_iter().zip(panels) {
        draw(&area, &results.mpis, panel)?;
    }
    page.present()?;
    drop(page);
    Ok(text)
}

fn draw(area: &DrawingArea<SVGBackend, Shift>, mpis: &[String], rows: &[&Row]) -> Result<()> {
    let (first, last) = (rows[0], rows[rows.len() - 1]);
    let times = rows.iter().flat_map(|row| row.figures.iter().flatten()).map(|it| it.median * 1e6);
    let (Some(least), Some(most)) = (times.clone().reduce(f64::min), times.reduce(f64::max)) else {
        return Ok(());
    };
    let sizes = (first.case.size as f64..last.case.size as f64).log_scale().base(2.0);
    let mut chart = ChartBuilder::on(area)
        .caption(format!("{} {}", first.case.name, first.placement.name()), ("sans-serif", 18))
        .margin(14)
        .x_label_area_size(36)
        .y_label_area_size(56)
        .build_cartesian_2d(sizes, (least / 1.2..most * 1.2).log_scale())?;
    chart
        .configure_mesh()
        .max_light_lines(0)
        .x_desc("bytes")
        .y_desc("µs")
        .x_label_formatter(&|&size| size_text(size.round() as usize))
        .draw()?;
    // Ferrule is drawn last, on top.
    for (at, mpi) in mpis.iter().enumerate().rev() {
        let style = Palette99::pick(at).stroke_width(if at == 0 { 3 } else { 1 });
        let point = |row: &&Row| Some((row.case.size as f64, row.figures[at]?.median * 1e6));
        chart
            .draw_series(LineSeries::new(rows.iter().filter_map(point), style))?
            .label(mpi)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 18, y)], style));
    }
    let mut legend = chart.configure_series_labels();
    Ok(legend.position(SeriesLabelPosition::UpperLeft).background_style(WHITE).draw()?)
}
