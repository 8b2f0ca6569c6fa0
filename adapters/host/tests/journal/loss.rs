//! A journal that is deleted, replaced, cut or rolled back is not taken for a whole one.

use super::*;

fn charged(site: &Site, names: std::ops::Range<u32>) -> Owner {
    let owner = site.owner();
    names.for_each(|n| _ = apply(&owner, &n.to_string()));
    owner
}

fn kind_of_refusal(site: &Site) -> StoreErrorKind {
    let read = Inspector::new(FileStore::new(&site.path)).verify();
    let kinds =
        [read.unwrap_err(), site.open().unwrap_err()].map(|error| store_error(error).kind());
    assert_eq!(kinds[0], kinds[1]);
    kinds[0]
}

#[cfg(unix)]
#[test]
fn a_file_that_is_lost_under_its_owner_stops_it_before_the_next_effect() {
    fn cut(path: &Path, len: u64) {
        fs::File::options()
            .write(true)
            .open(path)
            .unwrap()
            .set_len(len)
            .unwrap();
    }
    let mishaps: [fn(&Site, &Site); 7] = [
        |site, _| fs::remove_file(&site.path).unwrap(),
        |site, old| {
            fs::write(site.path.with_extension("new"), old.bytes())
                .and(fs::rename(site.path.with_extension("new"), &site.path))
                .unwrap();
        },
        |site, old| fs::write(&site.path, old.bytes()).unwrap(),
        |site, _| cut(&site.path, 100),
        |site, _| fs::remove_file(site.index_path()).unwrap(),
        |site, _| cut(&site.index_path(), 8192),
        |site, _| fs::remove_dir_all(site.dir.path()).unwrap(),
    ];
    for (number, mishap) in mishaps.into_iter().enumerate() {
        let site = Site::new();
        let owner = charged(&site, 0..5);
        owner.journal().compact_blocking().unwrap();
        _ = apply(&owner, "5");
        let old = site.copy();
        (6..9).for_each(|n| _ = apply(&owner, &n.to_string()));
        mishap(&site, &old);
        for _ in 0..2 {
            assert!(
                matches!(probe(&owner, "next"), Err(DispatchError::Journal(_))),
                "mishap {number}"
            );
        }
        assert!(owner.journal().trouble().is_some() && owner.authorize().is_err());
        assert!(
            owner.journal().compact_blocking().is_err()
                && owner.journal().close_blocking().is_err()
        );
        if site.dir.path().exists() {
            assert!(
                site.open().is_err(),
                "mishap {number} was not noticed at the restart"
            );
        }
    }
}

#[cfg(unix)]
#[test]
fn the_owner_goes_on_when_its_file_is_put_back() {
    let site = Site::new();
    let (owner, aside) = (charged(&site, 0..1), site.path.with_extension("aside"));
    fs::rename(&site.path, &aside).unwrap();
    assert!(probe(&owner, "1").is_err());
    fs::rename(&aside, &site.path).unwrap();
    assert!(matches!(apply(&owner, "1"), Dispatched::Applied(_)));
    drop(owner);
    assert!(probe(&site.owner(), "1").is_ok());
}

#[test]
fn a_deleted_journal_is_not_created_again_while_its_index_is_there() {
    let site = Site::new();
    drop(charged(&site, 0..1));
    fs::remove_file(&site.path).unwrap();
    assert_eq!(
        (kind_of_refusal(&site), site.files()),
        (StoreErrorKind::Lost, vec!["journal.index".into()])
    );
    fs::remove_file(site.index_path()).unwrap();
    assert_eq!(site.owner().epoch().get(), 1);
}

#[test]
fn a_crashed_journal_that_is_cut_anywhere_is_refused() {
    let site = Site::new();
    let _owner = charged(&site, 0..3);
    let crashed = site.bytes();
    let frames_end = crashed.iter().rposition(|byte| *byte != 0).unwrap() + 8;
    let cut = Site::holding(b"");
    for len in (72..frames_end).chain([crashed.len() - 1]) {
        fs::write(&cut.path, &crashed[..len]).unwrap();
        assert!(
            matches!(kind_of_refusal(&cut), StoreErrorKind::Damaged { .. }),
            "cut to {len}"
        );
    }
}

#[test]
fn either_part_rolled_back_missing_or_foreign_is_refused() {
    let site = Site::new();
    let owner = charged(&site, 0..3);
    owner.journal().compact_blocking().unwrap();
    let old = site.copy();
    _ = apply(&owner, "3");
    let (grown, other) = (site.copy(), Site::new());
    owner.journal().compact_blocking().unwrap();
    drop((owner, other.owner()));

    for (log, index) in [
        (&old, Some(&grown)),
        (&old, Some(&site)),
        (&site, Some(&old)),
        (&site, None),
        (&other, Some(&site)),
    ] {
        let mixed = Site::holding(&log.bytes());
        index
            .into_iter()
            .for_each(|index| _ = fs::copy(index.index_path(), mixed.index_path()).unwrap());
        assert_eq!(
            (kind_of_refusal(&mixed), mixed.bytes()),
            (StoreErrorKind::Lost, log.bytes())
        );
    }
}

#[test]
fn an_index_that_held_nothing_is_made_again() {
    let site = Site::new();
    drop(charged(&site, 0..1));
    fs::remove_file(site.index_path()).unwrap();
    assert!(probe(&site.owner(), "0").is_ok());
    assert_eq!(site.files(), ["journal", "journal.index"]);
}

#[test]
fn a_last_batch_that_is_torn_or_wiped_is_still_a_torn_tail() {
    let site = Site::new();
    let _owner = charged(&site, 0..2);
    let mut bytes = site.bytes();
    let (marker, end) = (
        bytes[24..32].to_vec(),
        bytes.iter().rposition(|byte| *byte != 0).unwrap(),
    );
    let last = bytes.windows(8).rposition(|bytes| bytes == marker).unwrap();
    for from in [end - 3, last] {
        let crashed = site.copy();
        bytes[from..].fill(0);
        fs::write(&crashed.path, &bytes).unwrap();
        assert!(matches!(
            probe(&crashed.owner(), "1"),
            Err(DispatchError::Unknown { .. })
        ));
    }
}

/// A journal whose index has had two commits, and a copy from between them.
fn indexed_twice() -> (Site, Site) {
    let site = Site::new();
    charged(&site, 0..1).journal().compact_blocking().unwrap();
    let old = site.copy();
    charged(&site, 1..2).journal().compact_blocking().unwrap();
    (site, old)
}

#[test]
fn no_flipped_bit_at_the_start_of_the_database_undoes_a_commit() {
    let (site, _) = indexed_twice();
    let index = fs::read(site.index_path()).unwrap();
    // These bytes have no checksum of ours, and one of them chooses between the last two commits.
    for (place, bit) in (4096 + 8..4096 + 16).flat_map(|place| (0..3).map(move |bit| (place, bit)))
    {
        let (flipped, mut bytes) = (Site::holding(&site.bytes()), index.clone());
        bytes[place] ^= 1 << bit;
        fs::write(flipped.index_path(), bytes).unwrap();
        let verified = Inspector::new(FileStore::new(&flipped.path)).verify();
        assert!(verified.is_err() || verified.unwrap().indexed() == 2);
        if let Ok(journal) = flipped.open() {
            let _answered_or_refused = probe(&journal.claim_blocking("env").unwrap(), "1");
        }
    }
}

#[cfg(unix)]
#[test]
fn an_old_index_copied_over_the_open_one_stops_the_owner_and_is_never_taken_for_current() {
    for is_during_an_effect in [false, true] {
        let (site, old) = indexed_twice();
        let owner = site.owner();
        let overwrite = || {
            let file = fs::File::options().write(true).open(site.index_path());
            std::io::Write::write_all(&mut file.unwrap(), &fs::read(old.index_path()).unwrap())
        };
        let _either_way =
            owner.dispatch_blocking(&Scope::root(Threads), Action::new("2", ""), |_| {
                is_during_an_effect.then(overwrite).transpose()?;
                Ok(Outcome::applied(""))
            });
        (!is_during_an_effect).then(overwrite).transpose().unwrap();
        assert!(probe(&owner, "3").is_err());
        drop(owner);
        assert_eq!(kind_of_refusal(&site), StoreErrorKind::Lost);

        let to = Site::new();
        let salvaged = Transfer::new(
            FileStore::new(&site.path).salvaging(),
            FileStore::new(&to.path),
        )
        .salvage();
        assert!(
            salvaged
                .unwrap()
                .index_error()
                .unwrap()
                .to_string()
                .contains("rolled back")
        );
    }
}

#[cfg(unix)]
#[test]
fn a_journal_that_only_reads_notices_too() {
    let site = Site::new();
    let owner = charged(&site, 0..1);
    fs::remove_file(&site.path).unwrap();
    assert!(owner.journal().unknowns_blocking().is_err());
    assert_eq!(
        owner.journal().trouble().unwrap().kind(),
        StoreErrorKind::Lost
    );
}
