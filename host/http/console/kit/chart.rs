//! Draws a small chart of the last hour.

use maud::{Markup, html};

const WIDTH: f64 = 120.0;
const HEIGHT: f64 = 24.0;

/// Each point is a number of seconds and a value. The scale starts at zero, so that a line that falls by half has halved.
pub(crate) fn chart(what: &str, points: &[(f64, f64)]) -> Markup {
    let [start, end] = [points.first(), points.last()].map(|point| point.map_or(0.0, |(at, _)| *at));
    let most = points.iter().map(|(_, value)| *value).fold(0.0, f64::max);
    let place = |(at, value): &(f64, f64)| {
        format!(
            "{:.1},{:.1} ",
            WIDTH * (at - start) / (end - start).max(1.0),
            HEIGHT - 1.0 - (HEIGHT - 2.0) * value / most.max(1.0)
        )
    };
    let line: String = points.iter().map(place).collect();
    let area = if points.len() > 1 { format!("0,{HEIGHT} {line}{WIDTH},{HEIGHT}") } else { String::new() };
    html! {
        svg.chart viewBox={ "0 0 " (WIDTH) " " (HEIGHT) } preserveAspectRatio="none" role="img" aria-label={ (what) ": at most " (short(most)) } {
            polygon points=(area) {}
            polyline points=(line) {}
        }
    }
}

/// Writes a number in six characters at most, so that it fits a place that does not move.
pub(crate) fn short(value: f64) -> String {
    match value {
        ..10.0 if value.fract() > 0.0 => format!("{value:.1}"),
        ..1e5 => super::markup::number(value.round() as u64),
        ..999_500.0 => format!("{:.0}k", value / 1e3),
        ..999_950_000.0 => format!("{:.1}M", value / 1e6),
        _ => format!("{:.0}G", value / 1e9),
    }
}
