//! Latency and bandwidth against size, side by side, with one legend.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

const PANEL: (u32, u32) = (480, 380);
pub(super) const FONT: &str = "sans-serif";

/// Colours that most people can tell apart. Later lines use them again, with hollow marks.
const COLOURS: [RGBColor; 9] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(213, 94, 0),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(120, 94, 240),
    RGBColor(140, 140, 140),
    RGBColor(0, 0, 0),
];

pub(super) type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// One measurement, on the scales of the axes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Point {
    log2_size: f64,
    log10_time: f64,
    bandwidth: f64,
}

impl Point {
    /// The point of a result, unless logarithmic axes of a sane length have no place for it.
    pub(super) fn new(size: f64, time_us: Option<f64>, algbw: Option<f64>) -> Option<Self> {
        let time =
            time_us.filter(|time| (1e-6..1e12).contains(time) && (1.0..1e18).contains(&size))?;
        let bandwidth =
            algbw.filter(|rate| (0.0..1e24).contains(rate)).unwrap_or(size / time / 1e3);
        Some(Self { log2_size: size.log2(), log10_time: time.log10(), bandwidth })
    }
}

#[derive(Debug)]
pub(super) struct Line {
    pub label: String,
    pub points: Vec<Point>,
}

/// The SVG document. Each line has a point at least.
pub(super) fn draw(title: &str, mut lines: Vec<Line>) -> Result<String> {
    lines
        .iter_mut()
        .for_each(|line| line.points.sort_by(|a, b| a.log2_size.total_cmp(&b.log2_size)));
    let labels: Vec<_> = lines.iter().map(|line| line.label.as_str()).collect();
    page(title, &labels, |area, is_left| panel(area, &lines, is_left))
}

/// An SVG document with two panels and a legend. `panel` is told whether it draws the left one.
pub(super) fn page(
    title: &str,
    labels: &[&str],
    panel: impl Fn(&Area<'_>, bool) -> Result<()>,
) -> Result<String> {
    let longest = labels.iter().map(|label| label.chars().count()).max().unwrap_or(0);
    let size =
        (2 * PANEL.0 + 60 + 7 * longest as u32, PANEL.1.max(18 * labels.len() as u32 + 30) + 40);
    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        page.fill(&WHITE)?;
        page.draw(&Text::new(title, (16, 12), (FONT, 22)))?;
        let (panels, legend) = page.margin(40, 0, 0, 0).split_horizontally(2 * PANEL.0);
        let (left, right) = panels.split_horizontally(PANEL.0);
        panel(&left, true)?;
        panel(&right, false)?;
        for (index, &label) in labels.iter().enumerate() {
            let y = 20 + 18 * index as i32;
            legend.draw(&PathElement::new([(4, y), (30, y)], colour(index).stroke_width(2)))?;
            legend.draw(&mark(index, (17, y)))?;
            legend.draw(&Text::new(label, (36, y - 5), (FONT, 15)))?;
        }
        page.present()?;
    }
    Ok(svg)
}

pub(super) fn colour(index: usize) -> RGBColor {
    COLOURS[index % COLOURS.len()]
}

pub(super) fn mark<C>(index: usize, at: C) -> Circle<C, i32> {
    match index / COLOURS.len() {
        0 => Circle::new(at, 3, colour(index).filled()),
        round => Circle::new(at, 2 + 2 * round as i32, colour(index).stroke_width(1)),
    }
}

fn panel(area: &Area<'_>, lines: &[Line], latency: bool) -> Result<()> {
    let place =
        |point: &Point| (point.log2_size, if latency { point.log10_time } else { point.bandwidth });
    let bounds = |value: fn((f64, f64)) -> f64| {
        let values = || lines.iter().flat_map(|line| &line.points).map(place).map(value);
        (values().fold(f64::MAX, f64::min), values().fold(f64::MIN, f64::max))
    };
    let ((left, right), (bottom, top)) = (bounds(|(x, _)| x), bounds(|(_, y)| y));
    let (left, right) = (left.floor(), right.ceil());
    let (bottom, top) =
        if latency { (bottom.floor(), top.floor() + 1.0) } else { (0.0, top.max(1e-6) * 1.05) };
    let mut chart = ChartBuilder::on(area)
        .margin(12)
        .x_label_area_size(42)
        .y_label_area_size(62)
        .build_cartesian_2d(left - 0.5..right + 0.5, bottom..top)?;
    // No more labels than whole numbers, so that each falls on a power.
    chart
        .configure_mesh()
        .x_labels(((right - left) as usize + 1).min(10))
        .y_labels(if latency { (top - bottom) as usize + 1 } else { 8 })
        .max_light_lines(0)
        .bold_line_style(RGBColor(225, 225, 225))
        .label_style((FONT, 14))
        .x_label_formatter(&|&power| bytes(power))
        .y_label_formatter(&|&y| number(if latency { 10f64.powf(y) } else { y }))
        .x_desc("size (B)")
        .y_desc(if latency { "latency (µs)" } else { "bandwidth: algbw (GB/s)" })
        .draw()?;
    for (index, line) in lines.iter().enumerate() {
        let points = || line.points.iter().map(place);
        chart.draw_series(LineSeries::new(points(), colour(index).stroke_width(2)))?;
        chart.draw_series(points().map(|at| mark(index, at)))?;
    }
    Ok(())
}

/// Two to this `power`, as `64`, `4K` or `1M`.
pub(super) fn bytes(power: f64) -> String {
    let unit = ((power / 10.0) as usize).min(4);
    number((power - 10.0 * unit as f64).exp2()) + ["", "K", "M", "G", "T"][unit]
}

/// A tick's value, without the noise of binary fractions.
pub(super) fn number(value: f64) -> String {
    format!("{value:.7}").trim_end_matches('0').trim_end_matches('.').into()
}
