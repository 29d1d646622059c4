//! The results of `bench ablation`, beside the figures of the UBEP paper (arXiv 2607.06202).

use super::chart::{self, Area, FONT, colour, mark};
use anyhow::Result;
use plotters::prelude::*;

/// What the paper's proofs save, over all its settings.
const PAPER_PERCENT: [f64; 2] = [31.0, 57.0];
/// The same in µs: a range for small data, and one value at 10 KB.
const PAPER_SMALL_US: [f64; 2] = [3.7, 4.6];
const PAPER_LARGE: (f64, f64) = (10e3, 1.0);

/// What one protocol saves against the baseline at one size.
#[derive(Clone, Copy)]
pub(super) struct Saving {
    pub size: f64,
    pub percent: f64,
    pub us: f64,
}

impl Saving {
    /// Whether axes of a sane length have a place for it.
    pub(super) fn is_sane(&self) -> bool {
        (1.0..1e18).contains(&self.size) && self.percent.abs() < 1e9 && self.us.abs() < 1e12
    }
}

/// The SVG document. Each line has a label, and a point at least.
pub(super) fn draw(title: &str, mut lines: Vec<(String, Vec<Saving>)>) -> Result<String> {
    lines.iter_mut().for_each(|(_, line)| line.sort_by(|a, b| a.size.total_cmp(&b.size)));
    let labels: Vec<_> = lines.iter().map(|(label, _)| label.as_str()).collect();
    chart::page(title, &labels, |area, is_left| panel(area, &lines, is_left))
}

fn panel(area: &Area<'_>, lines: &[(String, Vec<Saving>)], in_percent: bool) -> Result<()> {
    let place =
        |point: &Saving| (point.size.log2(), if in_percent { point.percent } else { point.us });
    let places = || lines.iter().flat_map(|(_, line)| line).map(place);
    let large = (PAPER_LARGE.0.log2(), PAPER_LARGE.1);
    let left = places().map(|(x, _)| x).fold(large.0 - 4.0, f64::min).floor() - 0.5;
    let right = places().map(|(x, _)| x).fold(large.0, f64::max).ceil() + 0.5;
    let [low, high] = if in_percent { PAPER_PERCENT } else { PAPER_SMALL_US };
    let bottom = places().map(|(_, y)| y).fold(0.0, f64::min) * 1.1;
    let top = places().map(|(_, y)| y).fold(high, f64::max) * 1.1;
    let mut chart = ChartBuilder::on(area)
        .margin(12)
        .x_label_area_size(42)
        .y_label_area_size(62)
        .build_cartesian_2d(left..right, bottom..top)?;
    chart
        .configure_mesh()
        .x_labels(((right - left) as usize).min(10))
        .max_light_lines(0)
        .bold_line_style(RGBColor(225, 225, 225))
        .label_style((FONT, 14))
        .x_label_formatter(&|&power| chart::bytes(power))
        .y_label_formatter(&|&y| chart::number(y))
        .x_desc("size of a piece (B)")
        .y_desc(if in_percent { "time saved (%)" } else { "time saved (µs)" })
        .draw()?;

    let shade = BLACK.mix(0.12).filled();
    let band_end = if in_percent { right } else { left + 3.0 };
    let band = if in_percent { "paper, all settings" } else { "paper, small data" };
    chart.draw_series([Rectangle::new([(left, low), (band_end, high)], shade)])?;
    chart.draw_series([Text::new(band, (left + 0.1, high - (top - bottom) / 80.0), (FONT, 14))])?;
    if !in_percent {
        let dot = EmptyElement::at(large) + Circle::new((0, 0), 8, BLACK.mix(0.25).filled());
        chart.draw_series([dot + Text::new("paper", (12, -5), (FONT, 14))])?;
    }
    for (index, (_, line)) in lines.iter().enumerate() {
        let points = || line.iter().map(place);
        chart.draw_series(LineSeries::new(points(), colour(index).stroke_width(2)))?;
        chart.draw_series(points().map(|at| mark(index, at)))?;
    }
    Ok(())
}
