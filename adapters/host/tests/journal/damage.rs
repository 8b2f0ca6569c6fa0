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
    let owner = site.owner();
    _ = apply(&owner, "a");
    owner.journal().compact_blocking().unwrap();
    _ = apply(&owner, "b");
    let mut crashed = site.bytes();
    drop(owner);
    let closed = site.bytes();
    crashed.truncate(closed.len() + 20);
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
    assert_eq!(site.files().len(), 2);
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
    crashed.truncate(crashed.iter().rposition(|byte| *byte != 0).unwrap());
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
        Err(JournalError::Stopped(_))
    ));
}
