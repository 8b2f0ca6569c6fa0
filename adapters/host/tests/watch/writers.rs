//! Every way of saving a file: no half is ever loaded, and the last version always arrives.

use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};
use std::{fs, thread};

use tidegate_host::__private::without_writer_search;
use tidegate_host::stable::{FileErrorKind, FileOptions};

use crate::support::{Folder, PATIENCE, eventually, ms};
use crate::witness::{Witness, config, events_only, reaches, rejections};

/// A way to save version `$n` of `etc/app.toml`.
struct Writer {
    name: &'static str,
    setup: &'static str,
    save: &'static str,
}

/// `whole` prints the config at once, and `slowly` with a pause half-way.
const FUNCTIONS: &str = r#"
    whole() { printf 'first = %s\nlast = %s\n' $n $n; }
    slowly() { echo "first = $n"; sleep $1; echo "last = $n"; }
"#;

const PLAIN: &str = "mkdir etc; whole > etc/app.toml";

const IN_PLACE: Writer = Writer {
    name: "in place",
    setup: PLAIN,
    save: "slowly $(printf 0.%03d $((5 + n * 7 % 46))) > etc/app.toml",
};
const IN_PLACE_SLOWLY: Writer = Writer {
    name: "in place, pausing 300 ms",
    setup: PLAIN,
    save: "{ sleep 0.15; slowly 0.3; } > etc/app.toml",
};
const RENAME: Writer = Writer {
    name: "rename",
    setup: PLAIN,
    save: "slowly 0.02 > etc/new; mv etc/new etc/app.toml",
};
const RENAME_WHILE_WRITING: Writer = Writer {
    name: "rename, then finish writing",
    setup: PLAIN,
    save: r#"{ echo "first = $n"; mv etc/new etc/app.toml; sleep 0.3; echo "last = $n"; } > etc/new"#,
};
const EDITOR: Writer = Writer {
    name: "move away, then create",
    setup: PLAIN,
    save: "mv etc/app.toml etc/app.toml~; slowly 0.15 > etc/app.toml; rm etc/app.toml~",
};
const RECREATE: Writer = Writer {
    name: "delete and recreate",
    setup: PLAIN,
    save: "rm etc/app.toml; sleep 0.$((n % 3)); slowly 0.15 > etc/app.toml",
};
const CONFIG_MAP: Writer = Writer {
    name: "..data swap",
    setup: "mkdir -p etc/..0; cd etc; whole > ..0/app.toml; ln -s ..0 ..data; ln -s ..data/app.toml .",
    save: "(cd etc; mkdir ..$n; slowly 0.02 > ..$n/app.toml; ln -s ..$n ..data_tmp
            mv -T ..data_tmp ..data; rm -r ..$((n - 1)))",
};
const LINKED_FOLDER: Writer = Writer {
    name: "folder link swap",
    setup: "mkdir -p releases/0; whole > releases/0/app.toml; ln -s \"$PWD/releases/0\" etc",
    save: "mkdir releases/$n; whole > releases/$n/app.toml; ln -s releases/$n next; mv -T next etc",
};
const THROUGH_A_LINK: Writer = Writer {
    name: "in place, behind a link",
    setup: "mkdir etc real; whole > real/other.toml; ln -s ../real/other.toml etc/app.toml",
    save: "slowly 0.15 > real/other.toml",
};
const FOLDER_MOVED: Writer = Writer {
    name: "folder swapped",
    setup: PLAIN,
    save: "mkdir new; whole > new/app.toml; mv etc old$n; mv new etc",
};
const FOLDER_RECREATED: Writer = Writer {
    name: "folder removed and recreated",
    setup: PLAIN,
    save: "rm -r etc; sleep 0.$((n % 2 * 2)); mkdir etc; slowly 0.3 > etc/app.toml",
};
const TOUCHED: Writer = Writer {
    name: "in place, touched in the pause",
    setup: PLAIN,
    save: r#"{ echo "first = $n"; touch etc/app.toml; touch -m etc/app.toml; cat etc/app.toml > copy
               sleep 0.4; echo "last = $n"; } > etc/app.toml"#,
};
const OVERLAPPING: Writer = Writer {
    name: "recreated, while an earlier writer closes the old file",
    setup: PLAIN,
    save: r#"exec 3>> etc/app.toml; rm etc/app.toml; exec 4> etc/app.toml; echo "first = $n" >&4
             exec 3>&-; sleep 0.4; echo "last = $n" >&4; exec 4>&-"#,
};
const CROWDED: Writer = Writer {
    name: "in place, with handles opened and closed in runs",
    setup: PLAIN,
    save: r#"f=etc/app.toml; exec 3> $f; echo "first = $n" >&3
             exec 4>> $f 5>> $f 6>> $f; exec 4>&-; sleep 0.02; exec 5>&-; sleep 0.4
             echo "last = $n" >&3; exec 3>&- 6>&-"#,
};

impl Writer {
    fn watched(&self, options: FileOptions) -> (Folder, Witness) {
        let folder = Folder::new();
        folder.run(&format!("{FUNCTIONS} n=0; {}", self.setup));
        // An empty file would be loaded too, were it ever read.
        let witness = Witness::new(options.allow_empty(true), folder.path("etc/app.toml"));
        (folder, witness)
    }

    fn save(&self, folder: &Folder, first: u32, last: u32) {
        let save = self.save;
        folder.run(&format!(
            "{FUNCTIONS} for n in $(seq {first} {last}); do {save}; done"
        ));
    }

    /// Also as if the writer were another user, whom the search of `/proc` cannot see.
    fn is_followed_whoever_writes(&self, options: FileOptions, burst: u32) {
        let unseen = without_writer_search(options.clone());
        thread::scope(|scope| {
            scope.spawn(|| self.is_followed(unseen, burst));
            self.is_followed(options, burst);
        });
    }

    /// Saves three versions that must each be loaded, then `burst` more as fast as it can.
    fn is_followed(&self, options: FileOptions, burst: u32) {
        let (folder, witness) = self.watched(options);
        for n in 1..=3 {
            self.save(&folder, n, n);
            witness.loads(&config(n));
        }
        witness.saw_each_up_to(3);

        let last = 3 + burst;
        self.save(&folder, 4, last);
        witness.loads(&config(last));
        reaches(&witness.watcher, "current");
        for text in witness.shown() {
            assert!(
                (0..=last).any(|n| text == config(n)),
                "{}: {text:?}",
                self.name
            );
        }
    }
}

#[test]
fn in_place_writers_that_pause_5_to_50_ms() {
    IN_PLACE.is_followed_whoever_writes(events_only(), 46);
}

#[test]
fn in_place_writers_that_pause_300_ms_with_the_file_open() {
    IN_PLACE_SLOWLY.is_followed_whoever_writes(events_only(), 2);
}

#[test]
fn a_frequent_periodic_check_respects_an_open_writer() {
    IN_PLACE_SLOWLY.is_followed_whoever_writes(FileOptions::new().check_interval(ms(1)), 1);
}

#[test]
fn an_open_writer_is_respected_without_events() {
    let options = FileOptions::new().file_events(false).check_interval(ms(20));
    IN_PLACE_SLOWLY.is_followed(options, 1);
}

#[test]
fn a_touch_does_not_release_an_open_writer() {
    TOUCHED.is_followed_whoever_writes(events_only().open_writer_limit(Duration::MAX), 0);
}

#[test]
fn the_close_of_a_deleted_file_does_not_release_its_successor() {
    OVERLAPPING.is_followed_whoever_writes(events_only().open_writer_limit(Duration::MAX), 0);
}

#[test]
fn opens_and_closes_in_quick_succession_are_all_counted() {
    CROWDED.is_followed_whoever_writes(events_only().open_writer_limit(Duration::MAX), 0);
}

#[test]
fn rename() {
    RENAME.is_followed_whoever_writes(events_only(), 20);
}

#[test]
fn rename_before_the_writing_is_done() {
    RENAME_WHILE_WRITING.is_followed(events_only(), 1);
}

#[test]
fn an_editor_that_moves_the_file_away_first() {
    EDITOR.is_followed_whoever_writes(events_only(), 3);
}

#[test]
fn delete_and_recreate() {
    RECREATE.is_followed_whoever_writes(events_only(), 3);
}

#[test]
fn the_kubernetes_symlink_swap() {
    CONFIG_MAP.is_followed_whoever_writes(events_only(), 20);
}

#[test]
fn a_swapped_link_to_the_folder() {
    LINKED_FOLDER.is_followed_whoever_writes(events_only(), 20);
}

#[test]
fn a_file_behind_a_link_in_another_folder() {
    THROUGH_A_LINK.is_followed_whoever_writes(events_only(), 2);
}

#[test]
fn the_parent_folder_swapped() {
    FOLDER_MOVED.is_followed_whoever_writes(events_only(), 20);
}

#[test]
fn the_parent_folder_removed_and_recreated() {
    FOLDER_RECREATED.is_followed(events_only(), 1);
}

#[test]
fn changes_that_send_no_event_are_found_by_the_periodic_check() {
    let folder = Folder::new();
    let path = folder.write_old("a/b/app.toml", config(0));
    fs::hard_link(&path, folder.path("elsewhere")).unwrap();
    let witness = Witness::new(FileOptions::new().check_interval(ms(50)), path);

    folder.write("elsewhere", config(1));
    witness.loads(&config(1));
    folder.write("next/b/app.toml", config(2));
    folder.run("mv a old; mv next a");
    witness.loads(&config(2));
}

const HALF_UNTIL_TOLD: &str = "{ echo 'first = 1'; read go; echo 'last = 1'; } > app.toml";

fn half_is_written(folder: &Folder) {
    let half = || fs::read(folder.path("app.toml")).is_ok_and(|bytes| bytes == b"first = 1\n");
    eventually("the first half", half);
}

#[test]
fn the_first_load_waits_for_a_writer_that_began_before_it() {
    let folder = Folder::new();
    let mut writer = folder.spawn(HALF_UNTIL_TOLD);
    half_is_written(&folder);
    let options = FileOptions::new().max_wait(ms(100));
    let options = options.open_writer_limit(Duration::MAX);
    thread::scope(|scope| {
        let first = scope.spawn(|| Witness::new(options, folder.path("app.toml")));
        thread::sleep(ms(500));
        writer.proceed();
        assert_eq!(first.join().unwrap().shown(), [config(1)]);
    });
}

#[test]
fn a_writer_that_never_closes_is_waited_for_only_up_to_the_limit() {
    let folder = Folder::new();
    let path = folder.write_old("app.toml", config(0));
    let witness = Witness::new(events_only().open_writer_limit(ms(600)), path);
    let began = Instant::now();
    let _writer = folder.spawn(HALF_UNTIL_TOLD);
    witness.loads("first = 1\n");
    assert!(began.elapsed() >= ms(600));
}

#[test]
fn a_reader_that_keeps_the_file_open_delays_nothing() {
    let folder = Folder::new();
    let path = folder.write("app.toml", config(0));
    let _reader = fs::File::open(&path).unwrap();
    let _namesake = fs::File::create(folder.write("other/app.toml", "")).unwrap();
    let witness = Witness::new(events_only().open_writer_limit(Duration::MAX), path);
    folder.write("app.toml", config(1));
    witness.loads(&config(1));
}

#[test]
fn a_writer_killed_half_way_is_never_loaded_when_an_end_marker_is_required() {
    let folder = Folder::new();
    let marked = |n| config(n) + "# end\n";
    let path = folder.write_old("app.toml", marked(0));
    let witness = Witness::new(events_only().end_marker("# end"), path);
    let rejected = rejections(&witness.watcher);

    let writer = folder.spawn(HALF_UNTIL_TOLD);
    half_is_written(&folder);
    reaches(&witness.watcher, "settling");
    drop(writer);
    eventually("the rejection", || !rejected().is_empty());
    assert!(matches!(
        rejected()[0].kind(),
        FileErrorKind::NoEndMarker { .. }
    ));

    folder.write("app.toml", marked(2));
    witness.loads(&marked(2));
    assert_eq!(witness.shown(), [marked(0), marked(2)]);
}

#[test]
fn a_writer_that_holds_the_lock_is_waited_for_across_its_closes() {
    use rustix::fs::{FlockOperation, flock};

    let folder = Folder::new();
    let path = folder.write_old("app.toml", config(0));
    let witness = Witness::new(events_only().shared_lock(true), &path);
    let lock = fs::File::open(&path).unwrap();
    flock(&lock, FlockOperation::LockExclusive).unwrap();
    folder.run("echo 'first = 1' > app.toml; sleep 0.4; echo 'last = 1' >> app.toml; sleep 0.2");
    flock(&lock, FlockOperation::Unlock).unwrap();
    witness.loads(&config(1));
    witness.saw_each_up_to(1);
}

#[test]
fn a_busy_neighbour_neither_delays_nor_unsettles() {
    let (folder, witness) = RENAME.watched(events_only());
    let _logger = folder.spawn("exec > etc/app.toml.log; while :; do echo line; sleep 0.01; done");
    eventually("thirty lines", || {
        assert_eq!(witness.watcher.state().label(), "current");
        fs::read_to_string(folder.path("etc/app.toml.log"))
            .is_ok_and(|log| log.lines().count() >= 30)
    });
    RENAME.save(&folder, 1, 1);
    witness.loads(&config(1));
}

#[test]
fn neighbours_that_flood_the_event_queue_do_not_stop_reloads() {
    let (folder, witness) = RENAME.watched(events_only());
    // The kernel cannot merge writes that alternate between files.
    let flood = || {
        let logs =
            ["etc/a.log", "etc/b.log"].map(|log| fs::File::create(folder.path(log)).unwrap());
        let began = Instant::now();
        while witness.watcher.current().number() <= 3 && began.elapsed() < 2 * PATIENCE {
            for log in logs.iter().cycle().take(1_000) {
                log.write_at(b".", 0).unwrap();
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..6 {
            scope.spawn(flood);
        }
        for n in 1..=3 {
            thread::sleep(ms(200));
            RENAME.save(&folder, n, n);
            witness.loads(&config(n));
        }
    });
    witness.saw_each_up_to(3);
}

#[test]
fn a_key_and_certificate_replaced_seconds_apart_are_never_a_mixed_pair() {
    let folder = Folder::new();
    let paths = [
        folder.write_old("private/key", "1\n"),
        folder.write_old("cert", "1\n"),
    ];
    let pair = events_only().watch_set_blocking(paths.clone(), |[key, cert]| {
        let pair = (key.to_vec(), cert.to_vec());
        (key == cert)
            .then_some(pair)
            .ok_or("the key does not match")
    });
    let pair = pair.unwrap();
    let (mut versions, rejected) = (pair.versions(), rejections(&pair));

    let mut writer = folder.spawn("echo 2 > private/key; read go; sleep 2; echo 2 > cert");
    eventually("the mismatch", || !rejected().is_empty());
    assert_eq!(rejected()[0].paths(), paths);
    assert_eq!(*pair.current(), ("1\n".into(), "1\n".into()));
    writer.proceed();

    let next = versions.next_blocking(PATIENCE).unwrap().unwrap();
    assert_eq!((next.number(), &*next), (2, &("2\n".into(), "2\n".into())));
}

#[test]
fn a_set_is_not_read_while_any_of_its_files_is_being_written() {
    let folder = Folder::new();
    let paths = [folder.write_old("a", "0\n"), folder.write_old("b", "0\n")];
    let set = events_only().watch_set_blocking(paths, |files| String::from_utf8(files.concat()));
    let set = set.unwrap();
    folder.run("{ echo 1; echo 1 > a; sleep 0.4; } > b");
    eventually("the new set", || set.current().number() > 1);
    assert_eq!((set.current().number(), &**set.current()), (2, "1\n1\n"));
}

/// Prints the figures that the manual quotes.
#[test]
#[ignore = "a measurement, which takes minutes"]
fn measure_200_saves_of_each_kind() {
    thread::scope(|scope| {
        for writer in [
            IN_PLACE,
            IN_PLACE_SLOWLY,
            RENAME,
            EDITOR,
            RECREATE,
            CONFIG_MAP,
            FOLDER_MOVED,
            FOLDER_RECREATED,
        ] {
            scope.spawn(move || {
                let (folder, witness) = writer.watched(FileOptions::new());
                let save = |n| {
                    writer.save(&folder, n, n);
                    let saved = Instant::now();
                    witness.loads(&config(n));
                    saved.elapsed()
                };
                let mut delays: Vec<_> = (1..=200).map(save).collect();
                witness.saw_each_up_to(200);
                delays.sort();
                println!(
                    "{}: median {:.0?}, worst {:.0?}",
                    writer.name, delays[100], delays[199]
                );
            });
        }
    });
}
