//! The rules of prefetching and joining, with time as an argument.

use strandlog_model::{GroupChange, GroupId, GroupSettings, Pattern, Timestamp};

use super::*;

const MS: Duration = Duration::from_millis(1);

/// A consumer on two shards, of which shard 1 is the group's home.
fn consumer(change: GroupChange) -> State {
    let settings = GroupSettings::default().with(&change).unwrap();
    let pattern = Pattern::new("t/**").unwrap();
    let group = GroupInfo::new(GroupId(1), "g".into(), pattern, Timestamp(0), ShardId(1), settings);
    State::new(group, 2, 8)
}

fn deliver(state: &mut State, shard: u16, ids: std::ops::Range<u64>, received: Instant) {
    let (shard, records) = (ShardId(shard), SmallVec::new);
    let run = |id| Run { shard, term: 0, id, attempt: 1, bytes: 1, received, records: records() };
    state.receive(ids.map(run));
}

/// What shard 0 would be sent at `now`: the ids released, and the deliveries asked for.
fn sent(state: &mut State, now: Instant) -> (Vec<u64>, u32) {
    state.expire(now);
    let refill = state.is_pulling(now).then_some(state.window);
    let frames = state.seats[0].take_frames(refill);
    let releases = frames.iter().flat_map(|frame| frame.releases.clone()).collect();
    (releases, frames.iter().map(|frame| frame.deliveries).sum())
}

fn joining(state: &State) -> [bool; 2] {
    [0, 1].map(|shard| state.should_join(ShardId(shard)))
}

#[test]
fn a_busy_user_hands_back_and_asks_again_only_by_pulling() {
    let (mut state, start) = (consumer(GroupChange::new()), Instant::now());
    assert_eq!(sent(&mut state, start), (vec![], 0));
    assert!(state.pull(start).is_none());
    assert_eq!(sent(&mut state, start), (vec![], 4));

    deliver(&mut state, 0, 0..4, start);
    assert_eq!(state.pull(start).unwrap().id, 0);
    assert_eq!(sent(&mut state, start + 99 * MS), (vec![], 0));
    assert_eq!(sent(&mut state, start + 100 * MS), (vec![1, 2, 3], 0));

    assert!(state.pull(start + 900 * MS).is_none());
    assert!(state.dirty);
    assert_eq!(sent(&mut state, start + 900 * MS), (vec![], 4));
}

#[test]
fn a_delivery_is_not_handed_out_after_a_quarter_of_its_ack_wait() {
    let (mut state, start) = (consumer(GroupChange::new().ack_wait(200 * MS)), Instant::now());
    deliver(&mut state, 0, 0..2, start);
    deliver(&mut state, 0, 2..3, start + 30 * MS);
    assert_eq!(state.pull(start + 49 * MS).unwrap().id, 0);
    assert_eq!(state.pull(start + 50 * MS).unwrap().id, 2);
    assert_eq!(sent(&mut state, start + 50 * MS).0, [1]);
}

#[test]
fn a_wait_that_is_never_polled_keeps_nothing() {
    let (mut state, start) = (consumer(GroupChange::new()), Instant::now());
    state.waiting = true;
    deliver(&mut state, 0, 0..1, start);
    assert!(sent(&mut state, start + 500 * MS).0.is_empty());
    assert_eq!(sent(&mut state, start + SHELF_LIFE), (vec![0], 0));
}

#[test]
fn a_lost_shard_takes_only_its_own_deliveries_along() {
    let (mut state, now) = (consumer(GroupChange::new()), Instant::now());
    state.seats.iter_mut().for_each(|seat| seat.phase = Phase::Joined);
    deliver(&mut state, 0, 0..2, now);
    deliver(&mut state, 1, 2..3, now);
    state.seats[0].ack(9, 1);
    state.unseat(ShardId(0), End::Lost(Error::unavailable("lost")));

    assert_eq!(state.pull(now).unwrap().id, 2);
    assert_eq!(state.flushed, Flushed { unconfirmed: 1, ..Flushed::default() });
    assert!(state.seat(ShardId(0), 0).is_none());
    assert_eq!(joining(&state), [true, false]);
}

#[test]
fn an_exclusive_consumer_starts_at_home_and_drops_all_when_fenced() {
    let (mut state, now) = (consumer(GroupChange::new().exclusive(true)), Instant::now());
    assert_eq!(joining(&state), [false, true]);
    (state.seats[1].phase, state.epoch) = (Phase::Joined, Some(3));
    assert_eq!(joining(&state), [true, false]);

    deliver(&mut state, 1, 0..2, now);
    state.unseat(ShardId(0), End::Failed(Error::new(ErrorKind::Fenced, "fenced")));
    deliver(&mut state, 1, 2..3, now);
    assert!(state.pull(now).is_none());
    assert_eq!((state.restart, state.epoch, joining(&state)), (true, None, [false, false]));
}
