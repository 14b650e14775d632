//! The checker's own tests: a sound history, and the same with each promise broken.

use super::{Append, Entry, Handout, History, Moment, Outcome};

const A: &str = "watched/a";
const B: &str = "watched/b";

fn at(millis: u64) -> Moment {
    Moment::from_millis(millis)
}

fn entry(key: &str, version: u64, value: u64) -> Entry {
    Entry { key: key.into(), version, value }
}

fn handout(records: &[Entry], asked: u64, confirmed: Option<u64>) -> Handout {
    let (asked, taken, confirmed) = (at(asked), at(asked + 1), confirmed.map(at));
    Handout { records: records.into(), asked, taken, confirmed }
}

/// It has all that is allowed to go wrong. An append's value is its index.
fn sound() -> History {
    let (refused, unknown) = (Outcome::Refused(String::new()), Outcome::Unknown(String::new()));
    let appends = [
        (A, 0, None, 0, Outcome::Stored(1)),
        (A, 0, None, 1, Outcome::Stored(2)),
        (A, 0, None, 2, unknown.clone()),
        (A, 0, None, 3, unknown),
        (A, 0, None, 4, refused),
        (B, 1, Some(0), 0, Outcome::Stored(1)),
        (B, 2, Some(0), 0, Outcome::Conflict(1)),
        (B, 3, Some(1), 20, Outcome::Stored(2)),
        ("other/c", 4, None, 0, Outcome::Stored(1)),
        ("other/c", 5, None, 20, Outcome::Stored(2)),
    ];
    let append = |((key, pipeline, expected, began, outcome), value): ((&str, _, _, _, _), _)| {
        let (key, ended, began) = (key.to_owned(), at(began + 10), at(began));
        Append { key, value, pipeline, expected, is_patient: true, began, ended, outcome }
    };
    let watched = [entry(A, 1, 0), entry(A, 2, 1), entry(A, 3, 2), entry(B, 1, 5), entry(B, 2, 7)];
    History {
        appends: appends.into_iter().zip(0..).map(append).collect(),
        handouts: vec![
            handout(&watched[..2], 40, None),
            handout(&watched[1..3], 50, Some(55)),
            handout(&watched[3..4], 40, Some(45)),
            handout(&watched[4..], 50, Some(55)),
        ],
        followed: watched.to_vec(),
        stored: [&watched[..], &[entry("other/c", 1, 8), entry("other/c", 2, 9)]].concat(),
    }
}

/// Swaps two stored records of one key, and what their appends were told.
fn swap(history: &mut History, first: usize) {
    let (early, late) = (history.stored[first].value, history.stored[first + 1].value);
    for (entry, value) in history.stored[first..].iter_mut().zip([late, early]) {
        entry.value = value;
        history.appends[value as usize].outcome = Outcome::Stored(entry.version);
    }
}

#[test]
fn a_sound_history_passes() {
    assert_eq!(sound().check(), Ok(()));
}

#[test]
fn each_broken_promise_is_found_and_named() {
    type Doctor = fn(&mut History);
    let cases: [(&str, Doctor); 29] = [
        ("lost", |it| _ = it.stored.pop()),
        ("lost", |it| it.stored.truncate(5)),
        ("lost", |it| it.appends[3].outcome = Outcome::Stored(4)),
        ("not dense", |it| _ = it.stored.remove(1)),
        ("not dense", |it| it.stored.swap(0, 1)),
        ("doubled", |it| it.stored.push(entry(A, 4, 1))),
        ("invented", |it| it.stored.push(entry(A, 4, 99))),
        ("invented", |it| it.stored.push(entry(B, 3, 3))),
        ("moved", |it| it.appends[1].outcome = Outcome::Stored(3)),
        ("reordered", |it| swap(it, 0)),
        ("reordered", |it| swap(it, 5)),
        ("hole", |it| it.stored[2].value = 3),
        ("stored though refused", |it| it.stored.push(entry(A, 4, 4))),
        ("stored though refused", |it| it.stored.push(entry(B, 3, 6))),
        ("two winners", |it| it.appends[6].outcome = Outcome::Stored(1)),
        ("condition ignored", |it| it.appends[7].expected = Some(0)),
        ("false conflict", |it| it.appends[6].outcome = Outcome::Conflict(0)),
        ("false conflict", |it| it.appends[6].outcome = Outcome::Conflict(3)),
        ("stale conflict", |it| it.appends[6].began = at(31)),
        ("follower repeated", |it| it.followed.push(entry(A, 3, 2))),
        ("follower skipped", |it| _ = it.followed.remove(1)),
        ("follower fell short", |it| _ = it.followed.pop()),
        ("follower saw what is not stored", |it| it.followed.push(entry(A, 4, 3))),
        ("consumer saw what is not stored", |it| it.handouts[1].records.push(entry(A, 4, 3))),
        ("delivered out of order", |it| it.handouts[3].taken = at(30)),
        ("delivered out of order", |it| it.handouts[0].records[1] = entry(A, 3, 2)),
        ("never delivered", |it| _ = it.handouts.pop()),
        ("ack undone", |it| it.handouts.push(handout(&[entry(A, 3, 2)], 60, None))),
        ("ack confirmed twice", |it| it.handouts[0].confirmed = Some(at(70))),
    ];
    for (promise, doctor) in cases {
        let mut history = sound();
        doctor(&mut history);
        let finding = history.check().expect_err(promise);
        assert!(finding.starts_with(&format!("{promise}:")), "{promise}, but found {finding}");
    }
}
