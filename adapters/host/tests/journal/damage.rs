//! Torn tails are repaired and reported. Any other damage is refused.

use super::*;

const HEADER: usize = 72;

/// One journal, with a snapshot and then a log, as a crash leaves it and as a close does.
struct Sample {
    crashed: Vec<u8>,
    closed: Vec<u8>,
    history: Vec<String>,
    /// Where each frame starts, and then where the last ends.
    frames: Vec<usize>,
}

fn sample() -> Sample {
    let site = Site::new();
    // With a retention by count, nothing goes into the index.
    let journal = Journal::options()
        .retention(1000)
        .open_blocking(FileStore::new(&site.path));
    let owner = journal.unwrap().claim_blocking("env").unwrap();
    _ = apply(&owner, "a");
    owner.journal().compact_blocking().unwrap();
    _ = apply(&owner, "b");
    let mut crashed = site.bytes();
    drop(owner);
    let closed = site.bytes();
    crashed.truncate(closed.len() + 20);
    forget_length(&mut crashed);
    let next = |&at: &usize| {
        closed
            .get(at + 8..at + 12)
            .map(|len| at + 12 + u32::from_le_bytes(len.try_into().unwrap()) as usize)
    };
    let frames: Vec<_> = std::iter::successors(Some(HEADER), next).collect();
    assert_eq!(frames.len(), 4, "a snapshot, a prepare and an outcome");
    Sample {
        history: history(&site.path).unwrap(),
        crashed,
        closed,
        frames,
    }
}

/// Takes the file's length out of its header, as in version 1, so that only its frames are judged.
fn forget_length(bytes: &mut [u8]) {
    bytes[40..48].fill(0);
    let hash = tidegate_core::Digest::of(&bytes[..56]);
    bytes[56..HEADER].copy_from_slice(&hash.as_bytes()[..16]);
}

fn cuts_and_flips(bytes: &[u8]) -> impl Iterator<Item = (usize, Vec<u8>)> {
    (0..bytes.len()).flat_map(|at| {
        let flipped = |mask: u8| {
            let mut bytes = bytes.to_vec();
            bytes[at] ^= mask;
            (at, bytes)
        };
        [
            (at, bytes[..at].to_vec()),
            flipped(0xff),
            flipped(1 << (at % 8)),
        ]
    })
}

impl Sample {
    fn frame_of(&self, at: usize) -> usize {
        self.frames
            .iter()
            .copied()
            .rfind(|start| *start <= at)
            .unwrap()
    }
}

#[test]
fn every_cut_and_flip_of_a_closed_journal_is_refused_with_its_place() {
    let (sample, site) = (sample(), Site::holding(b""));
    for (at, bytes) in cuts_and_flips(&sample.closed) {
        fs::write(&site.path, bytes).unwrap();
        let kind = site.refusal().kind();
        assert!(
            at < HEADER
                || kind
                    == StoreErrorKind::Damaged {
                        offset: sample.frame_of(at) as u64
                    },
            "byte {at}: {kind:?}"
        );
        assert_eq!(store_error(history(&site.path).unwrap_err()).kind(), kind);
    }
    let longer = Site::holding(&[&sample.closed[..], &[0]].concat());
    assert_eq!(
        longer.refusal().kind(),
        StoreErrorKind::Damaged {
            offset: sample.closed.len() as u64
        }
    );
}

#[test]
fn every_cut_and_flip_of_a_crashed_journal_is_repaired_and_reported_or_refused() {
    let sample = sample();
    for (at, bytes) in cuts_and_flips(&sample.crashed) {
        let site = Site::holding(&bytes);
        // A flip is a torn tail only in the last batch. A cut is one anywhere after the snapshot.
        let repairable = at >= sample.frames[if bytes.len() == at { 1 } else { 2 }];
        if !repairable {
            site.refusal();
            continue;
        }
        let (journal, end) = (site.open().unwrap(), sample.frame_of(at));
        assert!(journal.recovery().is_unclean(), "byte {at}");
        let saved = journal.recovery().torn_tail().map_or(Vec::new(), |torn| {
            assert_eq!(torn.offset(), end as u64);
            fs::read(torn.saved_to().unwrap()).unwrap()
        });
        let zeros = bytes[end..]
            .strip_prefix(&saved[..])
            .expect("the torn bytes are kept");
        assert!(zeros.iter().all(|byte| *byte == 0), "byte {at}");
        let kept = [4, 6, 7][sample.frames.binary_search(&end).unwrap() - 1];
        assert_eq!(
            history(&site.path).unwrap(),
            sample.history[..kept],
            "byte {at}"
        );
    }
}

#[test]
fn a_zero_filled_tail_is_not_damage() {
    let sample = sample();
    let site = Site::holding(&[&sample.crashed[..], &[0; 100_000]].concat());
    let owner = site.owner();
    assert_eq!(
        (
            owner.journal().recovery().is_unclean(),
            owner.journal().recovery().torn_tail()
        ),
        (true, None)
    );
    assert!(matches!(apply(&owner, "b"), Dispatched::AlreadyApplied(_)));
}

#[test]
fn a_hole_before_acknowledged_batches_is_not_cut_off() {
    let Sample {
        mut crashed,
        frames,
        ..
    } = sample();
    crashed[frames[1]..frames[2]].fill(0);
    let error = Site::holding(&crashed).refusal();
    assert!(
        error
            .to_string()
            .contains(&format!("is damaged at offset {}", frames[1])),
        "{error}"
    );
}

#[test]
fn a_batch_far_beyond_a_hole_is_found_wherever_it_lies() {
    let Sample {
        crashed, frames, ..
    } = sample();
    for hole in 65_520..65_540 {
        let bytes = [&crashed[..frames[1]], &vec![0; hole], &crashed[frames[2]..]].concat();
        assert_eq!(
            Site::holding(&bytes).refusal().kind(),
            StoreErrorKind::Damaged {
                offset: frames[1] as u64
            }
        );
    }
}

#[test]
fn a_batch_left_out_breaks_the_chain() {
    let Sample {
        crashed, frames, ..
    } = sample();
    let error = Site::holding(&[&crashed[..frames[1]], &crashed[frames[2]..]].concat()).refusal();
    assert!(
        error
            .to_string()
            .ends_with("a batch does not follow the one before it"),
        "{error}"
    );
}

#[test]
fn half_a_batch_is_not_buried_by_the_next() {
    let Sample {
        crashed, frames, ..
    } = sample();
    let site = Site::holding(&crashed[..frames[2] - 10]);
    assert!(matches!(apply(&site.owner(), "b"), Dispatched::Applied(_)));
    assert!(matches!(
        apply(&site.owner(), "b"),
        Dispatched::AlreadyApplied(_)
    ));
    assert_eq!(site.files().len(), 3);
}

#[test]
fn a_frame_inside_a_note_does_not_turn_a_torn_tail_into_damage() {
    let (other, site) = (sample(), Site::new());
    let owner = site.owner();
    let action = Action::new("a", "").note(&other.closed[other.frames[2]..]);
    let mut crashed = Vec::new();
    let done = owner.dispatch_blocking(&Scope::root(Threads), action, |_| {
        crashed = site.bytes();
        Ok(Outcome::applied(""))
    });
    assert!(done.is_ok());
    let last = crashed.iter().rposition(|byte| *byte != 0).unwrap();
    crashed[last] = 0;
    assert!(
        Site::holding(&crashed)
            .open()
            .unwrap()
            .recovery()
            .torn_tail()
            .is_some()
    );
}

#[cfg(unix)]
#[test]
fn rot_found_while_running_stops_the_journal() {
    let site = Site::new();
    let owner = site.owner();
    _ = apply(&owner, "a");
    let mut bytes = site.bytes();
    bytes[HEADER + 30] ^= 1;
    fs::write(&site.path, bytes).unwrap();
    let error = store_error(owner.journal().compact_blocking().unwrap_err());
    assert_eq!(
        error.kind(),
        StoreErrorKind::Damaged {
            offset: HEADER as u64
        }
    );
    assert!(matches!(
        owner.journal().append_blocking(&[Event::Barrier]),
        Err(JournalError::Poisoned(_))
    ));
}

/// Where each frame starts, and then where the last ends.
fn frames_of(bytes: &[u8]) -> Vec<usize> {
    let next = |&at: &usize| {
        let prefix = bytes.get(at..at + 12)?;
        let len = u32::from_le_bytes(prefix[8..].try_into().unwrap());
        (prefix[..8] == bytes[24..32]).then_some(at + 12 + len as usize)
    };
    std::iter::successors(Some(HEADER), next).collect()
}

fn is_damaged_at(bytes: &[u8], offset: usize) -> bool {
    let (site, offset) = (Site::holding(bytes), offset as u64);
    let damaged = |error| store_error(error).kind() == StoreErrorKind::Damaged { offset };
    history(&site.path).is_err_and(damaged)
        && site.open().is_err_and(damaged)
        && site.bytes() == bytes
}

#[test]
fn damage_to_two_batches_is_not_one_torn_tail() {
    let Sample {
        crashed, frames, ..
    } = sample();
    let (first, second) = (frames[1], frames[2]);
    let same_place = (0..frames[3] - second).map(|at| (first + at, second + at));
    let any_first = (first..second).map(|at| (at, frames[3] - 5));
    let any_second = (second..frames[3]).map(|at| (second - 5, at));
    for (one, other) in same_place.chain(any_first).chain(any_second) {
        let mut bytes = crashed.clone();
        bytes[one] ^= 1;
        bytes[other] ^= 1;
        assert!(is_damaged_at(&bytes, first), "bytes {one} and {other}");
    }
}

#[test]
fn a_claim_that_was_used_cannot_be_lost_unnoticed() {
    let site = Site::new();
    drop(site.owner());
    let owner = site.owner();
    _ = apply(&owner, "a");
    let mut crashed = site.bytes();
    let [.., claim, _barrier, _prepare, _outcome, _end] = frames_of(&crashed)[..] else {
        panic!("too few frames");
    };
    assert!(is_damaged_at(&crashed[..claim], claim));
    crashed[claim..].fill(0);
    assert!(is_damaged_at(&crashed, claim));
}

#[test]
fn an_old_batch_at_the_end_is_damage() {
    let Sample {
        crashed, frames, ..
    } = sample();
    let bytes = [&crashed[..frames[3]], &crashed[frames[1]..frames[2]]].concat();
    assert!(is_damaged_at(&bytes, frames[3]));
}

#[test]
fn the_journals_own_bytes_in_a_note_do_not_turn_a_torn_tail_into_damage() {
    let site = Site::new();
    let owner = site.owner();
    let own = site.bytes();
    let end = *frames_of(&own).last().unwrap();
    let note = [&own[..end], &own[24..32].repeat(40)].concat();
    let mut crashed = Vec::new();
    let action = Action::new("a", "").note(note);
    let done = owner.dispatch_blocking(&Scope::root(Threads), action, |_| {
        crashed = site.bytes();
        Ok(Outcome::applied(""))
    });
    assert!(done.is_ok());
    let last = *frames_of(&crashed).last().unwrap();
    crashed.truncate(last);
    forget_length(&mut crashed);
    for boundary in end + 1..last {
        for (lost, filler) in [
            (end..boundary, 0),
            (boundary..last, 0),
            (boundary..last, 0xa5),
        ] {
            let mut bytes = crashed.clone();
            bytes[lost.clone()].fill(filler);
            let read = history(&Site::holding(&bytes).path);
            assert!(read.is_ok(), "{lost:?}: {read:?}");
        }
    }
}

#[cfg(unix)]
#[test]
fn links_beside_the_journal_are_not_written_through() {
    use std::os::unix::fs::symlink;

    let Sample {
        crashed, frames, ..
    } = sample();
    let torn = &crashed[..frames[3] - 10];
    let rehearsal = Site::holding(torn);
    drop(rehearsal.open().unwrap());
    let (site, other) = (Site::holding(torn), Site::holding(b"precious"));
    let beside = |name: &str| site.dir.path().join(name);

    symlink(&other.path, beside(&rehearsal.files()[2])).unwrap();
    symlink(&other.path, site.index_path()).unwrap();
    let journal = site.open().unwrap();
    assert_eq!(other.bytes(), b"precious");

    symlink(&other.path, beside("journal.compacting")).unwrap();
    journal.compact_blocking().unwrap();
    assert_eq!(other.bytes(), b"precious");
    assert!(!site.path.is_symlink());

    symlink(&other.path, beside("new.creating")).unwrap();
    assert!(Journal::open_blocking(FileStore::new(beside("new"))).is_err());
    assert_eq!(other.bytes(), b"precious");
}

#[cfg(unix)]
#[test]
fn a_receipt_is_read_from_the_file_so_rot_in_it_is_found() {
    let site = Site::new();
    let owner = site.owner();
    _ = apply(&owner, "order-7");
    let mut bytes = site.bytes();
    let receipt = bytes.windows(7).rposition(|text| text == b"order-7");
    bytes[receipt.unwrap()] ^= 1;
    fs::write(&site.path, bytes).unwrap();

    let action = Action::new("order-7", "");
    let again = owner.dispatch_blocking(&Scope::root(Threads), action, |_| unreachable!());
    let Err(DispatchError::Journal(error)) = again else {
        panic!("{again:?}")
    };
    assert!(matches!(
        store_error(error).kind(),
        StoreErrorKind::Damaged { .. }
    ));
}
