//! What is loaded, what is refused, and what the watcher says about it.

use std::fs;
use std::time::{Duration, Instant};

use tidegate_core::Digest;
use tidegate_host::stable::{
    FileErrorKind, FileOptions, WatchState, watch_blocking, write_atomic_blocking,
};
use toml::Table;

use crate::support::{Folder, eventually, ms, set_modified};
use crate::witness::{Witness, config, events_only, reaches, rejections};

#[test]
fn a_broken_config_is_rejected_with_its_line_and_the_next_good_one_loads() {
    let folder = Folder::new();
    let path = folder.write_old("app.toml", "port = 1\n");
    let watcher = watch_blocking(&path, |text| toml::from_str::<Table>(text)).unwrap();

    folder.run(r"printf 'port = 2\n\nname = \n' > app.toml");
    reaches(&watcher, "rejected");
    let WatchState::Rejected(error) = watcher.state() else {
        panic!("{watcher:?}")
    };
    assert!(matches!(error.kind(), FileErrorKind::Invalid(e) if e.is::<toml::de::Error>()));
    let message = error.to_string();
    assert!(
        message.contains("app.toml") && message.contains("line 3"),
        "{message}"
    );
    assert_eq!(watcher.current()["port"].as_integer(), Some(1));

    folder.run("echo 'port = 3' > app.toml");
    reaches(&watcher, "current");
    assert_eq!(watcher.current()["port"].as_integer(), Some(3));
    assert_eq!(watcher.current().number(), 2);
}

#[test]
fn a_bad_first_load_is_an_error() {
    let folder = Folder::new();
    folder.run("mkfifo fifo; ln -s loop loop");
    for (path, message) in [
        (folder.path("absent"), "cannot be read: No such file"),
        (folder.path("loop"), "cannot be read: Too many levels"),
        (folder.path("fifo"), "is a FIFO"),
        (folder.write_old("empty", ""), "is empty"),
        (folder.write_old("blank", "\u{feff} \r\n"), "is empty"),
        (
            folder.write_old("latin", b"a = 1\n# caf\xe9\n"),
            "is not UTF-8 text at line 2",
        ),
        (
            folder.write_old("unmarked", "a\0=\x001\0"),
            "is not UTF-8 text at line 1",
        ),
        (
            folder.write_old("broken", "a ="),
            "is invalid: TOML parse error at line 1",
        ),
        (
            folder.write_old("large", [b'#'; 65]),
            "has at least 65 bytes (limit 64)",
        ),
        ("".into(), "cannot be read"),
    ] {
        let options = FileOptions::new().size_limit(64);
        let error = options
            .watch_blocking(&path, str::parse::<Table>)
            .unwrap_err();
        assert!(error.kind().to_string().starts_with(message), "{error}");
        assert_eq!(error.path(), path);
    }
}

#[test]
fn a_first_load_that_never_settles_is_an_error() {
    let folder = Folder::new();
    let path = folder.write("app.toml", "");
    let _writer = folder.spawn("while :; do echo '#' >> app.toml; sleep 0.01; done");
    eventually("the writer", || fs::metadata(&path).unwrap().len() > 0);
    let options = FileOptions::new()
        .quiet_period(ms(2_000))
        .max_wait(ms(2_000));
    let options = options.open_writer_limit(ms(0));
    let error = options
        .watch_blocking(&path, str::parse::<Table>)
        .unwrap_err();
    assert!(
        matches!(error.kind(), FileErrorKind::StillChanging { .. }),
        "{error}"
    );
}

#[test]
fn a_check_interval_of_zero_is_refused() {
    let options = FileOptions::new().check_interval(Duration::ZERO);
    let error = options
        .watch_blocking("any", str::parse::<Table>)
        .unwrap_err();
    let message = "check_interval is 0, but must be at least 1ms";
    assert_eq!(error.kind().to_string(), message);
}

#[test]
fn a_missing_or_empty_file_never_replaces_a_good_value() {
    let folder = Folder::new();
    let path = folder.write_old("app.toml", config(0));
    let witness = Witness::new(events_only(), &path);
    let rejected = rejections(&witness.watcher);

    fs::remove_file(&path).unwrap();
    reaches(&witness.watcher, "missing");
    assert!(matches!(witness.watcher.state(), WatchState::Missing(missing) if missing == path));
    folder.write("app.toml", "");
    reaches(&witness.watcher, "rejected");
    let [missing, empty] = &rejected()[..] else {
        panic!("{:?}", rejected())
    };
    assert!(missing.is_missing() && matches!(empty.kind(), FileErrorKind::Empty));

    folder.write("app.toml", config(0));
    reaches(&witness.watcher, "current");
    witness.saw_each_up_to(0);
}

#[test]
fn an_empty_file_loads_when_allowed() {
    let folder = Folder::new();
    let path = folder.write_old("app.toml", config(0));
    let witness = Witness::new(events_only().allow_empty(true), path);
    folder.write("app.toml", "");
    witness.loads("");
}

#[test]
fn the_same_bytes_are_no_new_version() {
    let folder = Folder::new();
    let path = folder.write_old("app.toml", config(0));
    let witness = Witness::new(events_only(), &path);
    let mut writer =
        folder.spawn("while ! [ -e stop ]; do cp app.toml new; mv new app.toml; done; read go");
    reaches(&witness.watcher, "settling");
    folder.write("stop", "");
    writer.proceed();
    writer.finish();
    reaches(&witness.watcher, "current");

    write_atomic_blocking(&path, config(1)).unwrap();
    witness.loads(&config(1));
    witness.saw_each_up_to(1);
}

#[test]
fn new_bytes_with_the_same_size_and_time_are_a_new_version() {
    let polling = FileOptions::new().file_events(false).check_interval(ms(20));
    for options in [events_only(), polling] {
        let folder = Folder::new();
        let path = folder.write_old("app.toml", config(0));
        let modified = fs::metadata(&path).unwrap().modified().unwrap();
        let witness = Witness::new(options, &path);
        folder.write("app.toml", config(1));
        set_modified(&path, modified);
        witness.loads(&config(1));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_change_that_shows_in_no_metadata_is_found_by_comparing_contents() {
    // The file holds this thread's name. Setting it by the other path touches no metadata here.
    let id = fs::read_link("/proc/thread-self").unwrap();
    let id = id.file_name().unwrap().to_str().unwrap();
    let rename = |name| fs::write("/proc/thread-self/comm", name).unwrap();
    rename("before");
    let options = FileOptions::new().check_interval(ms(20));
    let witness = Witness::new(options, format!("/proc/{id}/comm"));
    rename("after");
    witness.loads("after\n");
    assert_eq!(witness.shown(), ["before\n", "after\n"]);
}

#[test]
fn a_standing_rejection_is_neither_parsed_nor_reported_at_every_check() {
    let folder = Folder::new();
    let path = folder.write_old("number", "1");
    let (parsed, parses) = std::sync::mpsc::channel();
    let options = FileOptions::new().check_interval(ms(5));
    let watcher = options.watch_blocking(&path, move |text| {
        parsed.send(()).unwrap();
        text.parse::<u8>()
    });
    let watcher = watcher.unwrap();
    let rejected = rejections(&watcher);

    let began = Instant::now();
    write_atomic_blocking(&path, "one").unwrap();
    reaches(&watcher, "rejected");
    // The watcher calls a new callback and then checks the file, so this counts off its checks.
    for _ in 0..40 {
        let late = rejections(&watcher);
        eventually("another check", || !late().is_empty());
    }
    // On a slow machine a retry can come due meanwhile, but no more than one every 250 ms.
    let parsed = parses.try_iter().count() as u128;
    assert!((2..=2 + began.elapsed().as_millis() / 250).contains(&parsed));
    assert_eq!(rejected().len(), 1);

    // Saving it again gives the parser another try, since it may depend on other files.
    write_atomic_blocking(&path, "one").unwrap();
    parses.recv_timeout(crate::support::PATIENCE).unwrap();
    write_atomic_blocking(&path, "two").unwrap();
    eventually("the second rejection", || rejected().len() > 1);
    write_atomic_blocking(&path, "2").unwrap();
    reaches(&watcher, "current");
    assert_eq!(rejected().len(), 2);
}

#[test]
fn a_parser_that_panics_rejects_the_file_and_the_watcher_goes_on() {
    let folder = Folder::new();
    let path = folder.write_old("number", "1");
    let parse = |text: &str| Ok::<_, String>(text.parse::<u8>().expect("a number"));
    let watcher = watch_blocking(&path, parse).unwrap();
    let rejected = rejections(&watcher);
    write_atomic_blocking(&path, "one").unwrap();
    reaches(&watcher, "rejected");
    assert!(matches!(rejected()[0].kind(), FileErrorKind::Panicked(_)));
    write_atomic_blocking(&path, "2").unwrap();
    eventually("the next value", || *watcher.current() == 2);
}

#[test]
fn a_config_as_people_save_it_loads_the_same_as_a_clean_one() {
    let clean = "greeting = \"héllo, naïve café\"\nmotd = '''\none\ntwo'''\n# end\n";
    let expected: Table = clean.parse().unwrap();
    let crlf = clean.replace('\n', "\r\n");
    let folder = Folder::new();
    for saved in [
        format!("\u{feff}{clean}"),
        crlf.clone(),
        clean.trim_end().to_owned(),
        format!("\u{feff}{}", crlf.trim_end()),
    ] {
        let path = folder.write_old("Mes réglages/my app.toml", &saved);
        let options = events_only().end_marker("# end");
        let watcher = options.watch_blocking(&path, |text| {
            text.parse::<Table>()
                .map(|table| (text.trim_end().to_owned(), table))
        });
        let watcher = watcher.unwrap();
        assert_eq!(
            *watcher.current(),
            (clean.trim_end().into(), expected.clone())
        );
        assert_eq!(watcher.current().digest(), Digest::of(saved.as_bytes()));

        fs::write(&path, saved.replace("one", "uno")).unwrap();
        eventually("the reload", || watcher.current().number() == 2);
        assert_eq!(watcher.current().1["motd"].as_str(), Some("uno\ntwo"));
    }
}

#[test]
fn a_binary_file_reaches_its_parser_untouched() {
    let folder = Folder::new();
    let bytes = b"\xef\xbb\xbf\r\n\xff\0";
    let path = folder.write_old("blob", bytes);
    let watcher = FileOptions::new().watch_bytes_blocking(path, |bytes| <[u8; 7]>::try_from(bytes));
    assert_eq!(*watcher.unwrap().current(), *bytes);
}

#[test]
fn a_set_names_the_file_at_fault() {
    let folder = Folder::new();
    let paths = [folder.write_old("a", "1"), folder.write_old("b", "2")];
    let set =
        events_only().watch_set_blocking(paths.clone(), |set| String::from_utf8(set.concat()));
    let set = set.unwrap();
    assert_eq!(*set.current(), "12");
    fs::remove_file(&paths[1]).unwrap();
    reaches(&set, "missing");
    assert!(matches!(set.state(), WatchState::Missing(path) if path == paths[1]));

    folder.write("a", "");
    folder.write("b", "12");
    reaches(&set, "rejected");
    assert!(matches!(set.state(), WatchState::Rejected(error) if error.paths() == &paths[..1]));
}

/// Waiting it out would take too long, and the limit itself is tested with a shorter one.
#[test]
fn an_open_writer_is_given_ten_seconds_by_default() {
    let stated = FileOptions::new().open_writer_limit(Duration::from_secs(10));
    assert_eq!(format!("{:?}", FileOptions::new()), format!("{stated:?}"));
}
