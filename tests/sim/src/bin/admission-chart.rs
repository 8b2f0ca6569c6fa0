//! Prints the chart in the admission manual, as SVG.

fn main() {
    print!("{}", tidegate_sim::admission::chart());
}
