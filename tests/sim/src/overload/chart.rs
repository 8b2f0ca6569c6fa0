//! The manual's chart: goodput and latency as the load rises, under each limiter.

use std::fmt::{self, Write};
use std::time::Duration;

use super::backend::Backend;
use super::case::{Case, Jobs, Story};
use super::limiter::Limiter;
use super::peers::Peer;
use super::rows::{best_fixed, in_parallel};
use super::run::Measured;

const LOADS: [f64; 7] = [0.5, 0.7, 1.0, 1.4, 2.0, 5.0, 10.0];
const SIZE: (f64, f64) = (270.0, 220.0);
const TOP: f64 = 64.0;

struct Line {
    name: String,
    /// The attributes of its stroke.
    style: String,
    points: Vec<Measured>,
}

struct Panel {
    left: f64,
    title: &'static str,
    ticks: &'static [(f64, &'static str)],
    value: fn(&Measured) -> f64,
    /// From 0 at the bottom to 1 at the top.
    height: fn(f64) -> f64,
}

/// Measures each limiter, and draws the result as SVG. It is the same on every run.
pub fn chart() -> String {
    let case = |load| Case {
        backend: Backend::Shares,
        jobs: Jobs::Mixed,
        mean_job: Duration::from_millis(50),
        capacity: 100,
        load,
        story: Story::ColdStart,
        window: 400.0,
        seed: 1,
    };
    let line = |name: &str, limiter, style: &str| Line {
        name: name.into(),
        style: style.into(),
        points: in_parallel(&LOADS, |&load| case(load).run(limiter)),
    };
    let dashes = ["", "6 3", "2 3"].iter().cycle();
    let colours = ["#bc4c00", "#8250df"].iter().flat_map(|colour| [colour; 3]);
    let mut lines: Vec<_> = (Peer::ALL.iter().zip(colours).zip(dashes))
        .map(|((&peer, colour), dashes)| {
            let dashes = if dashes.is_empty() { "none" } else { dashes };
            let style = format!(r#"stroke="{colour}" stroke-dasharray="{dashes}""#);
            line(&peer.to_string(), Limiter::Peer(peer), &style)
        })
        .collect();
    let fixed = best_fixed(&case(2.0)).0;
    lines.push(line(
        "No limit",
        Limiter::Unlimited,
        r##"stroke="#818b98" stroke-width="2""##,
    ));
    lines.push(line(
        "The best fixed limit",
        fixed,
        r##"stroke="#1f2328" stroke-width="2""##,
    ));
    lines.push(line(
        "tidegate, adaptive",
        Limiter::Adaptive,
        r##"stroke="#0969da" stroke-width="3""##,
    ));
    let mut svg = String::new();
    draw(&mut svg, &lines).expect("a string has room");
    svg
}

fn draw(svg: &mut String, lines: &[Line]) -> fmt::Result {
    writeln!(
        svg,
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="900" height="340" viewBox="0 0 900 340" font-family="sans-serif" font-size="12" fill="#1f2328" role="img">
<title>Goodput and latency under overload</title>
<rect width="900" height="340" fill="#fff"/>
<text x="14" y="22" fill="#59636e">Jobs of 2 to 230 ms, on a backend that shares a processor with room for 100</text>"##
    )?;
    let goodput = Panel {
        left: 50.0,
        title: "Goodput, as a part of capacity",
        ticks: &[
            (0.0, "0"),
            (0.25, "25%"),
            (0.5, "50%"),
            (0.75, "75%"),
            (1.0, "100%"),
        ],
        value: |run| run.goodput,
        height: |goodput| goodput / 1.05,
    };
    let latency = Panel {
        left: 380.0,
        title: "Median latency, against an idle backend",
        ticks: &[
            (1.0, "1×"),
            (2.0, "2×"),
            (5.0, "5×"),
            (10.0, "10×"),
            (50.0, "50×"),
        ],
        value: |run| run.latency,
        height: |latency| (latency / 0.9).log(70.0),
    };
    for panel in [goodput, latency] {
        draw_panel(svg, &panel, lines)?;
    }
    for (index, Line { name, style, .. }) in lines.iter().rev().enumerate() {
        let y = TOP + 10.0 + 24.0 * index as f64;
        writeln!(
            svg,
            r#"<path d="M672 {y}h28" {style}/><text x="708" y="{}">{name}</text>"#,
            y + 4.0
        )?;
    }
    writeln!(svg, "</svg>")
}

fn draw_panel(svg: &mut String, panel: &Panel, lines: &[Line]) -> fmt::Result {
    let (left, bottom) = (panel.left, TOP + SIZE.1);
    let x = |load: f64| left + SIZE.0 * (load / LOADS[0]).log(LOADS[6] / LOADS[0]);
    let y = |value| bottom - SIZE.1 * (panel.height)(value).clamp(0.0, 1.0);
    writeln!(
        svg,
        r#"<text x="{left}" y="50" font-weight="bold">{}</text>"#,
        panel.title
    )?;
    for &(value, label) in panel.ticks {
        let y = y(value);
        writeln!(
            svg,
            r##"<path d="M{left} {y:.0}h{}" stroke="#d1d9e0"/>"##,
            SIZE.0
        )?;
        writeln!(
            svg,
            r#"<text x="{}" y="{:.0}" text-anchor="end">{label}</text>"#,
            left - 6.0,
            y + 4.0
        )?;
    }
    for load in [0.5, 1.0, 2.0, 5.0, 10.0] {
        writeln!(
            svg,
            r#"<text x="{:.0}" y="{}" text-anchor="middle">{load}×</text>"#,
            x(load),
            bottom + 18.0
        )?;
    }
    let middle = left + SIZE.0 / 2.0;
    writeln!(
        svg,
        r##"<text x="{middle}" y="{}" text-anchor="middle" fill="#59636e">Load, against capacity</text>"##,
        bottom + 38.0
    )?;
    for line in lines {
        write!(svg, r#"<polyline fill="none" {} points=""#, line.style)?;
        for (&load, run) in LOADS.iter().zip(&line.points) {
            write!(svg, "{:.0},{:.0} ", x(load), y((panel.value)(run)))?;
        }
        writeln!(svg, r#""/>"#)?;
    }
    Ok(())
}
