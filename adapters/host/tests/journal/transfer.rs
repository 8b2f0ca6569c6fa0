//! Backups, moves and salvage.

use std::time::Duration;

use tidegate_core::runtime::block_on;

use super::*;

/// An owner with actions in the index and in the log, and unknowns from two epochs.
fn busy(site: &Site) -> Owner {
    let lose = |owner: &Owner, name| {
        let action = Action::new(name, "").lands(Lands::within(Duration::from_secs(9)));
        owner
            .dispatch_blocking(&tenant("a"), action, |_| Err("no reply".into()))
            .unwrap_err();
    };
    let first = site.owner();
    block_on(first.forget_after(Duration::from_secs(86_400))).unwrap();
    lose(&first, "first");
    (0..200).for_each(|n| _ = apply(&first, &n.to_string()));
    first.journal().compact_blocking().unwrap();
    let second = first.replace_blocking().unwrap();
    lose(&second, "second");
    (200..210).for_each(|n| _ = apply(&second, &n.to_string()));
    second
}

/// All that a program can see of a journal, but for its epochs.
fn meaning(site: &Site) -> Vec<String> {
    let names = (0..210)
        .map(|n| n.to_string())
        .chain(["first".into(), "second".into()]);
    let keys = |environments: &[EnvironmentStatus]| {
        let environment = environments[0].id();
        names.map(move |name| Action::new(name, "").key(environment))
    };
    let reader = || Inspector::new(FileStore::new(&site.path));
    let (summary, found) = (
        reader().summarize().unwrap(),
        reader().look_up(keys).unwrap(),
    );
    let found = found.actions();
    let (status, lands) = (
        summary.status(),
        summary.unknowns().iter().map(Unknown::lands),
    );
    let environment = &status.environments()[0];
    let whole = format!(
        "{:?}",
        (
            status.id(),
            environment.name(),
            environment.forget_after(),
            lands.collect::<Vec<_>>()
        )
    );
    let actions = found.iter().map(|it| {
        format!(
            "{:?}",
            (
                it.key(),
                it.name(),
                it.tenant(),
                it.stage(),
                it.receipt(),
                it.unix_time(),
                it.idempotency_key()
            )
        )
    });
    actions.chain([whole]).collect()
}

fn transfer(from: &Site, to: &Site) -> Transfer {
    Transfer::new(FileStore::new(&from.path), FileStore::new(&to.path))
}

fn salvage(from: &Site) -> (Site, Copied) {
    let to = Site::holding_nothing();
    let copied = Transfer::new(
        FileStore::new(&from.path).salvaging(),
        FileStore::new(&to.path),
    )
    .salvage();
    (to, copied.unwrap())
}

fn is_sealed<T: std::fmt::Debug>(result: Result<T, JournalError>, seal: Seal) -> bool {
    matches!(result.unwrap_err(), JournalError::Refused(Violation::Sealed(found)) if found == seal)
}

#[test]
fn a_backup_is_made_beside_the_owner_and_opens_only_through_salvage() {
    let (site, backup) = (Site::holding_nothing(), Site::holding_nothing());
    let owner = busy(&site);
    let copied = transfer(&site, &backup).back_up().unwrap();
    assert_eq!(
        (copied.actions(), copied.unknowns(), meaning(&backup)),
        (212, 2, meaning(&site))
    );
    assert!(is_sealed(backup.open(), Seal::Backup));
    assert!(is_sealed(
        transfer(&backup, &Site::new()).move_for_good(),
        Seal::Backup
    ));
    assert!(matches!(
        transfer(&site, &backup).back_up(),
        Err(JournalError::NotEmpty)
    ));

    let later = owner
        .replace_blocking()
        .unwrap()
        .replace_blocking()
        .unwrap();
    let (restored, copied) = salvage(&backup);
    assert_eq!(
        (meaning(&restored), copied.gaps()),
        (meaning(&site), &[][..])
    );
    assert!(restored.owner().epoch() > later.epoch());
}

#[test]
fn a_move_closes_the_source_for_good_and_makes_one_live_copy() {
    let (site, new, other) = (
        Site::holding_nothing(),
        Site::holding_nothing(),
        Site::new(),
    );
    let owner = busy(&site);
    assert_eq!(
        store_error(transfer(&site, &new).move_for_good().unwrap_err()).kind(),
        StoreErrorKind::Locked
    );
    drop(owner);
    let before = meaning(&site);
    transfer(&site, &new).move_for_good().unwrap();
    assert_eq!((meaning(&new), new.owner().epoch().get()), (before, 3));
    assert!(is_sealed(site.open(), Seal::MovedAway));
    assert!(is_sealed(
        transfer(&site, &other).move_for_good(),
        Seal::MovedAway
    ));
    assert!(is_sealed(
        transfer(&site, &new).move_for_good(),
        Seal::MovedAway
    ));
}

#[test]
fn a_salvage_keeps_what_lies_beyond_damage_and_says_what_is_missing() {
    let site = Site::holding_nothing();
    drop(busy(&site));
    let mut bytes = site.bytes();
    let places: Vec<_> = (0..bytes.len())
        .filter(|at| bytes[*at..].starts_with(b"\x03205"))
        .collect();
    // The intent of one action, and the header.
    (bytes[places[0]], bytes[30]) = (0, !bytes[30]);
    fs::write(&site.path, &bytes).unwrap();
    assert!(site.open().is_err());

    let (salvaged, copied) = salvage(&site);
    assert_eq!(
        copied
            .gaps()
            .iter()
            .map(|gap| gap.events().count())
            .collect::<Vec<_>>(),
        [2]
    );
    let owner = salvaged.owner();
    for name in (0..210).map(|n| n.to_string()) {
        assert_eq!(probe(&owner, &name).unwrap().receipt(), name.as_bytes());
    }
    assert_eq!(
        (
            owner.journal().unknowns_blocking().unwrap().len(),
            site.bytes()
        ),
        (2, bytes)
    );
}

#[test]
fn a_salvage_takes_what_is_left_of_either_part() {
    let site = Site::holding_nothing();
    drop(busy(&site));
    let (no_log, no_index, rotten) = (site.copy(), site.copy(), site.copy());
    fs::remove_file(&no_log.path)
        .and(fs::remove_file(no_index.index_path()))
        .unwrap();
    let mut index = fs::read(rotten.index_path()).unwrap();
    let places: Vec<_> = (0..index.len())
        .filter(|at| index[*at..].starts_with(b"\x03100\x00"))
        .collect();
    places.into_iter().for_each(|at| index[at] = 0);
    fs::write(rotten.index_path(), index).unwrap();

    let [no_log, no_index, rotten] = [no_log, no_index, rotten].map(|site| salvage(&site).1);
    assert_eq!((no_log.actions(), no_log.last_sequence()), (200, 0));
    assert!(no_log.id().is_some() && no_log.id() == rotten.id());
    assert!(no_index.actions() == 12 && no_index.index_error().is_some());
    assert!(
        (170..212).contains(&rotten.actions()) && rotten.index_error().is_some(),
        "{rotten:?}"
    );
}

#[test]
fn an_index_that_has_lost_only_its_unused_end_is_salvaged_whole() {
    let site = Site::holding_nothing();
    drop(busy(&site));
    let index = fs::read(site.index_path()).unwrap();
    let used = index.iter().rposition(|byte| *byte != 0).unwrap();
    fs::write(
        site.index_path(),
        &index[..(used + 4104).min(index.len() - 1)],
    )
    .unwrap();
    assert!(
        site.open()
            .unwrap_err()
            .to_string()
            .ends_with("it is cut short")
    );
    assert_eq!(salvage(&site).1.actions(), 212);
}
