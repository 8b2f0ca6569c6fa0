//! Files that could not be loaded at first sight, and are loaded all the same.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::{fs, io, thread};

use tidegate_host::stable::{FileErrorKind, FileOptions, read_file_blocking, watch};
use tidegate_tokio::Tokio;

use crate::support::{Folder, PATIENCE, eventually, ms};
use crate::witness::{Witness, config, events_only, reaches, rejections};

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(bytes)
        .collect()
}

#[test]
fn utf_16_is_decoded_before_the_end_marker_is_sought() {
    let (folder, options) = (Folder::new(), FileOptions::new().end_marker("# end"));
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let whole = folder.write_old("whole", utf16("name = \"é😀\"\r\n# end\r\n", order));
        assert_eq!(
            Witness::new(options.clone(), whole).shown(),
            ["name = \"é😀\"\n# end\n"]
        );

        let refusal = |bytes: &[u8]| {
            options
                .watch_blocking(folder.write_old("half", bytes), str::parse::<String>)
                .unwrap_err()
        };
        let half = utf16("a = 1\r\nb", order);
        assert!(matches!(
            refusal(&half).kind(),
            FileErrorKind::NoEndMarker { .. }
        ));
        assert!(matches!(
            refusal(&half[..half.len() - 1]).kind(),
            FileErrorKind::NotUtf8 { line: 2, .. }
        ));
        assert!(matches!(refusal(&half[..2]).kind(), FileErrorKind::Empty));
    }
}

#[test]
fn a_rejected_file_is_tried_again_and_reported_once() {
    let folder = Folder::new();
    let (first, tries) = (
        folder.write("first.pem", "one"),
        Arc::new(AtomicU32::new(0)),
    );
    let counted = tries.clone();
    let names_a_file = move |name: &str| {
        counted.fetch_add(1, SeqCst);
        fs::read_to_string(name)
    };
    let watcher = events_only()
        .watch_blocking(
            folder.write("config", first.to_str().unwrap()),
            names_a_file,
        )
        .unwrap();
    let rejected = rejections(&watcher);

    folder.write("config", folder.path("later/second.pem").to_str().unwrap());
    eventually("a second try", || tries.load(SeqCst) >= 3);
    fs::rename(
        folder.write("staged/second.pem", "two").parent().unwrap(),
        folder.path("later"),
    )
    .unwrap();
    eventually("the load", || *watcher.current() == "two");
    reaches(&watcher, "current");
    assert_eq!(rejected().len(), 1);
}

#[test]
fn an_optional_file_may_come_later_and_is_then_kept() {
    let folder = Folder::new();
    let witness = Witness::new(
        FileOptions::new().optional(true).end_marker("last = 1"),
        folder.path("app.toml"),
    );
    let rejected = rejections(&witness.watcher);
    assert_eq!(
        (witness.watcher.state().label(), witness.shown()),
        ("missing", vec![String::new()])
    );

    folder.write("app.toml", config(1));
    witness.loads(&config(1));
    assert!(rejected().is_empty());
    fs::remove_file(folder.path("app.toml")).unwrap();
    eventually("the loss to be reported", || rejected().len() == 1);
    assert_eq!(*witness.watcher.current(), config(1));
}

#[test]
fn callbacks_run_inside_the_runtime() {
    let (folder, runtime) = (
        Folder::new(),
        tokio::runtime::Builder::new_multi_thread().build().unwrap(),
    );
    let (path, tokio) = (
        folder.write("port", "80"),
        Tokio::from(runtime.handle().clone()),
    );
    let port = runtime
        .block_on(watch(&tokio, &path, str::parse::<u16>))
        .unwrap();
    let (seen, ports) = mpsc::channel();
    port.on_version(move |port| {
        let (seen, port) = (seen.clone(), **port);
        tokio::spawn(async move { seen.send(port) });
    });
    assert_eq!(ports.recv_timeout(PATIENCE), Ok(80));
    folder.write("port", "81");
    assert_eq!(ports.recv_timeout(PATIENCE), Ok(81));
}

#[test]
fn whole_files_that_never_stop_coming_are_loaded() {
    for (swaps_a_link, events) in [(false, true), (false, false), (true, true)] {
        let (folder, stop) = (Folder::new(), AtomicBool::new(false));
        let put = |n: u32| {
            let staged = folder.write(&format!("versions/{n}"), config(n));
            let link = folder.path("link");
            let new = if swaps_a_link {
                std::os::unix::fs::symlink(staged, &link)
                    .map(|()| link)
                    .unwrap()
            } else {
                staged
            };
            fs::rename(new, folder.path("app.toml")).unwrap();
        };
        put(0);
        // So long a quiet period that no pause of the writer's thread passes for one.
        let options = FileOptions::new()
            .quiet_period(ms(1000))
            .file_events(events);
        let (witness, last) = thread::scope(|threads| {
            let writer = threads.spawn(|| {
                let began = std::time::Instant::now();
                let going = |_: &u32| !stop.load(SeqCst) && began.elapsed() < PATIENCE * 2;
                (1..)
                    .take_while(going)
                    .inspect(|&n| (put(n), thread::sleep(ms(10))).0)
                    .last()
                    .unwrap()
            });
            let witness = Witness::new(options, folder.path("app.toml"));
            eventually("another version", || {
                witness.watcher.current().number() >= 2
            });
            stop.store(true, SeqCst);
            (witness, writer.join().unwrap())
        });
        witness.loads(&config(last));
        let number = |text: &String| (0..=last).find(|&n| config(n) == *text).unwrap();
        assert!(witness.shown().iter().map(number).is_sorted());
    }
}

#[test]
fn a_file_error_has_the_systems_as_its_source_and_reads_as_a_sentence() {
    let error = read_file_blocking("no/such/file").unwrap_err();
    let source = std::error::Error::source(&error)
        .unwrap()
        .downcast_ref::<io::Error>();
    assert_eq!(source.unwrap().kind(), io::ErrorKind::NotFound);
    assert_eq!(format!("{error:?}"), error.to_string());
}
