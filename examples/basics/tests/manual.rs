//! The manual is compiled, short, and free of broken links.

use std::fs;
use std::path::{Path, PathBuf};

/// Each page in `folder`, with its text.
fn pages(folder: &str) -> Vec<(PathBuf, String)> {
    let entries = fs::read_dir(Path::new("../..").join(folder)).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    let paths = paths.filter(|path| path.extension().is_some_and(|it| it == "md"));
    paths
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect()
}

fn all_pages() -> Vec<(PathBuf, String)> {
    ["", "docs", "docs/internals"].map(pages).concat()
}

fn prose(text: &str) -> String {
    text.split("```").step_by(2).collect()
}

#[test]
fn every_page_with_rust_in_it_is_compiled() {
    for (path, text) in all_pages() {
        let is_listed = basics::COMPILED
            .iter()
            .any(|it| path == Path::new("../..").join(it));
        assert!(is_listed || !text.contains("```rust"), "{path:?}");
        assert!(!text.contains("```rust,ignore"), "{path:?}");
    }
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |heading: &str| {
        let kept = heading
            .trim_start_matches(['#', ' '])
            .replace(' ', "-")
            .to_lowercase();
        kept.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    let mut broken = Vec::new();
    for (path, text) in all_pages() {
        let text = prose(&text);
        let links = text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, place) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                path.clone()
            } else {
                path.parent().unwrap().join(file)
            };
            let has_place = |text: String| {
                prose(&text)
                    .lines()
                    .any(|it| it.starts_with('#') && anchor(it) == place)
            };
            if !target.exists()
                || !place.is_empty() && !fs::read_to_string(&target).is_ok_and(has_place)
            {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn the_manual_without_its_internals_is_short() {
    let words = pages("docs")
        .into_iter()
        .map(|it| it.1.split_whitespace().count());
    assert!(words.sum::<usize>() < 16_000);
}
