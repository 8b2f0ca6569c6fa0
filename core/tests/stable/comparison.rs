use std::cell::Cell;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::future::{block_on, poll_once, yield_now};
use proptest::prelude::*;
use tidegate_core::Digest;
use tidegate_core::stable::{self, Agreement, Axis, Comparison, ReadError, Reading};

fn reading(bytes: &'static str, length: u64, modified: u64) -> Reading<&'static str> {
    Reading::new(bytes)
        .with_length(length)
        .with_modified(Duration::from_secs(modified))
}

#[test]
fn a_reading_holds_its_bytes_digest_and_metadata() {
    let abc = reading("abc", 3, 7);
    assert_eq!(abc.bytes(), b"abc");
    assert_eq!(
        abc.digest().to_string(),
        "6437b3ac38465133ffb63b75273a8db548c558465d79db03fd359c6cd5bd9d85"
    );
    assert_eq!(abc.length(), Some(3));
    assert_eq!(abc.modified(), Some(Duration::from_secs(7)));
    assert_eq!(abc.without_metadata(), Reading::new("abc"));
}

#[test]
fn debug_output_leaves_out_the_bytes() {
    assert!(!format!("{:?}", Reading::new("hunter2")).contains("hunter2"));
}

#[test]
fn the_first_axis_that_differs_is_reported() {
    let base = reading("abc", 3, 1);
    for (other, expected) in [
        (reading("wxyz", 9, 2), Some(Axis::Truncated)),
        (reading("wxyz", 2, 2), Some(Axis::Truncated)),
        (reading("wxyz", 4, 2), Some(Axis::Length)),
        (Reading::new("abc"), Some(Axis::Length)),
        (reading("xyz", 3, 2), Some(Axis::Modified)),
        (reading("abc", 3, 2), Some(Axis::Modified)),
        (reading("xyz", 3, 1), Some(Axis::Contents)),
        (reading("abc", 3, 1), None),
    ] {
        let (base, other) = (base.fingerprint(), other.fingerprint());
        assert_eq!(base.disagreement(other), expected);
        assert_eq!(other.disagreement(base), expected);
    }
}

#[test]
fn identical_truncated_readings_never_agree() {
    let outcome = stable::read(|| Ok::<_, Infallible>(reading("ab", 3, 1)));
    assert!(matches!(outcome, Err(ReadError::Unstable(e)) if e.axis() == Axis::Truncated));
}

#[test]
fn axes_have_stable_labels() {
    for (axis, label) in [
        (Axis::Truncated, "truncated"),
        (Axis::Length, "length"),
        (Axis::Modified, "modified"),
        (Axis::Contents, "contents"),
    ] {
        assert_eq!(axis.label(), label);
        assert_eq!(axis.to_string(), label);
        assert_eq!(serde_json::to_value(axis).unwrap(), label);
    }
}

#[test]
fn a_still_source_is_read_twice_and_the_later_reading_returned() {
    #[derive(Debug)]
    struct Numbered(u32);
    impl AsRef<[u8]> for Numbered {
        fn as_ref(&self) -> &[u8] {
            b"same"
        }
    }
    let mut reads = 0;
    let reading = stable::read(|| {
        reads += 1;
        Ok::<_, Infallible>(Reading::new(Numbered(reads)))
    });
    assert_eq!((reading.unwrap().into_bytes().0, reads), (2, 2));
}

#[test]
fn a_changing_source_is_unstable_after_eight_reads() {
    let mut reads = 0_u8;
    let outcome = stable::read(|| {
        reads += 1;
        Ok::<_, Infallible>(Reading::new([reads]))
    });
    let Err(ReadError::Unstable(unstable)) = outcome else {
        panic!("{outcome:?}")
    };
    let (earlier, later) = (Digest::of(&[7]), Digest::of(&[8]));
    assert_eq!((reads, unstable.reads()), (8, 8));
    assert_eq!(unstable.axis(), Axis::Contents);
    assert_eq!((unstable.earlier(), unstable.later()), (earlier, later));
    assert_eq!(
        unstable.to_string(),
        format!(
            "unstable after 8 reads: the last two disagree (contents), with digests {earlier} and {later}"
        )
    );
}

#[test]
fn an_unreadable_source_keeps_its_error_and_is_not_asked_again() {
    let mut answers = [Ok(Reading::new("a")), Err(42), Ok(Reading::new("a"))].into_iter();
    let outcome = stable::read(|| answers.next().unwrap());
    assert_eq!(outcome, Err(ReadError::Unreadable(42)));
    assert_eq!(answers.len(), 1);
}

#[test]
fn only_one_reading_is_alive_at_a_time() {
    let bytes: Rc<[u8]> = Rc::from(&b"large"[..]);
    let outcome = stable::read(|| match Rc::strong_count(&bytes) {
        1 => Ok(Reading::new(Rc::clone(&bytes))),
        copies => Err(copies),
    });
    assert_eq!(outcome.unwrap().bytes(), b"large");
}

#[test]
fn fewer_than_two_reads_are_refused() {
    for reads in [0, 1] {
        assert_eq!(
            Comparison::with_max_reads(reads).unwrap_err().to_string(),
            format!("max_reads is {reads}, but must be at least 2")
        );
    }
    assert!(Comparison::with_max_reads(u32::MAX).is_ok());
}

#[test]
fn a_verdict_starts_a_new_comparison() {
    let mut comparison = Comparison::with_max_reads(2).unwrap();
    let mut observe = |text: &str| comparison.observe(Reading::new(text).fingerprint());
    assert_eq!(observe("a"), Agreement::ReadAgain);
    assert_eq!(observe("a"), Agreement::Agreed);
    assert_eq!(observe("a"), Agreement::ReadAgain);
    assert!(matches!(observe("b"), Agreement::Unstable(e) if e.reads() == 2));
    assert_eq!(observe("b"), Agreement::ReadAgain);
}

#[test]
fn a_copy_torn_by_an_interrupt_is_never_returned() {
    for interrupt_at in 0..16 {
        let (sample, mut copied) = ([const { Cell::new(1_u8) }; 8], 0);
        let mut buffer = [0; 12];
        let reading = stable::read_into(&mut buffer, |buffer| {
            for (to, from) in buffer.iter_mut().zip(&sample) {
                if copied == interrupt_at {
                    sample.iter().for_each(|byte| byte.set(2));
                }
                copied += 1;
                *to = from.get();
            }
            Ok::<_, Infallible>(sample.len())
        });
        assert_eq!(reading, Ok(Reading::new(&[2; 8][..])), "at {interrupt_at}");
    }
}

#[test]
fn a_subject_larger_than_the_buffer_is_refused() {
    let (mut buffer, source) = ([0; 4], |length| move |_: &mut [u8]| Ok::<_, &str>(length));
    assert!(stable::read_into(&mut buffer, source(4)).is_ok());
    let error = stable::read_into(&mut buffer, source(5)).unwrap_err();
    assert_eq!(error.to_string(), "5 bytes do not fit the buffer (limit 4)");
}

#[test]
fn dropping_an_async_read_drops_the_reading_in_progress() {
    let held = Rc::new(());
    let mut read = Box::pin(stable::read_async(async || {
        let _held = Rc::clone(&held);
        std::future::pending::<Result<Reading<&str>, ()>>().await
    }));
    assert!(block_on(poll_once(&mut read)).is_none());
    assert_eq!(Rc::strong_count(&held), 2);
    drop(read);
    assert_eq!(Rc::strong_count(&held), 1);
}

proptest! {
    #[test]
    fn every_driver_returns_the_first_repeat_within_the_limit(
        answers in prop::collection::vec(prop::collection::vec(0..2_u8, 0..3), 12),
        limit in 2..12_u32,
    ) {
        let repeat = answers[..limit as usize].windows(2).position(|pair| pair[0] == pair[1]);
        let expected = match repeat {
            Some(index) => (Ok(answers[index].clone()), index + 2),
            None => (Err(limit), limit as usize),
        };

        let reads = Cell::new(0);
        let next = || &answers[reads.replace(reads.get() + 1)][..];
        let source = || Ok::<_, Infallible>(Reading::new(next()));
        let fill = |buffer: &mut [u8]| {
            let answer = next();
            buffer[..answer.len()].copy_from_slice(answer);
            Ok::<_, Infallible>(answer.len())
        };
        let summary = |outcome: Result<Reading<&[u8]>, ReadError<Infallible>>| {
            let outcome = match outcome {
                Ok(reading) => Ok(reading.bytes().to_vec()),
                Err(ReadError::Unstable(unstable)) => Err(unstable.reads()),
                Err(other) => panic!("{other}"),
            };
            (outcome, reads.take())
        };
        let comparison = || Comparison::with_max_reads(limit).unwrap();

        prop_assert_eq!(&summary(comparison().read(source)), &expected);
        prop_assert_eq!(&summary(comparison().read_into(&mut [9; 4], fill)), &expected);
        let read = comparison().read_async(async || { yield_now().await; source() });
        prop_assert_eq!(&summary(block_on(read)), &expected);
        let mut buffer = [9; 4];
        let read = comparison().read_into_async(&mut buffer, async |buffer| { yield_now().await; fill(buffer) });
        prop_assert_eq!(&summary(block_on(read)), &expected);
    }
}
