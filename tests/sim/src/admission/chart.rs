//! The manual's chart: isolation and utilisation under four ways to share 16 permits.

use std::fmt::{self, Write};
use std::time::Duration;

use tidegate::admission::{Policy, PolicyBuilder};

use super::{Clients, Workload};

const PERMITS: usize = 16;
const LOUD: usize = 0;
const QUIET: usize = 1;
const TOP: usize = 86;
const ROW: usize = 34;

struct Row {
    name: &'static str,
    wait_ms: f64,
    busy: f64,
    long_share: f64,
}

/// One column of bars.
struct Panel {
    title: &'static str,
    load: [&'static str; 2],
    full_scale: f64,
    value: fn(&Row) -> f64,
    label: fn(f64) -> String,
}

/// Measures each policy, and draws the result as SVG. It is the same on every run.
pub fn chart() -> String {
    let pool = || Policy::builder(PERMITS);
    let rows = [
        measure("FIFO", pool(), true),
        measure("Fixed cap of 8", pool().per_tenant_limit(8), false),
        measure("By count", pool(), false),
        measure("By time", pool().charge_by_time(), false),
        measure(
            "By time, reserve 1",
            pool().charge_by_time().reserve(1),
            false,
        ),
    ];
    let mut svg = String::new();
    draw(&mut svg, &rows).expect("a string has room");
    svg
}

fn measure(name: &'static str, policy: PolicyBuilder<usize>, one_queue: bool) -> Row {
    let ms = Duration::from_millis;
    let policy = policy.build().expect("it is in range");
    let run = |tenants: &[Clients]| {
        let mut workload = Workload::new(policy.clone(), tenants.to_vec());
        if one_queue {
            workload = workload.first_come_first_served();
        }
        workload.measure(ms(10_000), ms(130_000))
    };
    let loud = Clients::new(100, ms(1000));
    let quiet = Clients::new(1, ms(20)).pausing(ms(100));
    Row {
        name,
        wait_ms: run(&[loud.clone(), quiet]).wait(QUIET, 50).as_secs_f64() * 1e3,
        busy: 100.0 * run(&[loud]).busy() / PERMITS as f64,
        long_share: run(&[Clients::new(100, ms(200)), Clients::new(100, ms(20))]).share(LOUD),
    }
}

fn draw(svg: &mut String, rows: &[Row]) -> fmt::Result {
    let percent = |value| format!("{value:.0}%");
    let panels = [
        Panel {
            title: "Quiet tenant's median wait",
            load: ["20 ms jobs, behind 100", "outstanding 1 s jobs"],
            full_scale: rows.iter().map(|row| row.wait_ms).fold(1.0, f64::max),
            value: |row| row.wait_ms,
            label: |value| format!("{value:.0} ms"),
        },
        Panel {
            title: "Utilisation",
            load: ["one loud tenant", "with the pool to itself"],
            full_scale: 100.0,
            value: |row| row.busy,
            label: percent,
        },
        Panel {
            title: "Long jobs' share of time",
            load: ["200 ms against 20 ms jobs;", "50% is fair"],
            full_scale: 100.0,
            value: |row| row.long_share,
            label: percent,
        },
    ];
    let height = TOP + ROW * rows.len() + 12;
    writeln!(
        svg,
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="860" height="{height}" viewBox="0 0 860 {height}" font-family="sans-serif" font-size="13" fill="#1f2328" role="img">"##
    )?;
    writeln!(svg, "<title>Ways to share {PERMITS} permits</title>")?;
    writeln!(
        svg,
        r##"<rect width="860" height="{height}" fill="#fff"/>"##
    )?;
    for (index, row) in rows.iter().enumerate() {
        let y = TOP + ROW * index + 16;
        writeln!(
            svg,
            r#"<text x="146" y="{y}" text-anchor="end">{}</text>"#,
            row.name
        )?;
    }
    for (column, panel) in panels.iter().enumerate() {
        let x = 160 + 236 * column;
        writeln!(
            svg,
            r#"<text x="{x}" y="28" font-weight="bold">{}</text>"#,
            panel.title
        )?;
        for (line, y) in panel.load.iter().zip([47, 63]) {
            writeln!(
                svg,
                r##"<text x="{x}" y="{y}" font-size="12" fill="#59636e">{line}</text>"##
            )?;
        }
        writeln!(
            svg,
            r##"<path d="M{x} {}v{}" stroke="#818b98"/>"##,
            TOP - 6,
            ROW * rows.len()
        )?;
        for (index, row) in rows.iter().enumerate() {
            let (y, value) = (TOP + ROW * index, (panel.value)(row));
            let width = (150.0 * value / panel.full_scale).round() as usize;
            let colour = if index + 1 == rows.len() {
                "#0969da"
            } else {
                "#afb8c1"
            };
            writeln!(
                svg,
                r#"<rect x="{x}" y="{y}" width="{width}" height="22" fill="{colour}"/>"#
            )?;
            writeln!(
                svg,
                r#"<text x="{}" y="{}">{}</text>"#,
                x + width + 6,
                y + 16,
                (panel.label)(value)
            )?;
        }
    }
    writeln!(svg, "</svg>")
}
