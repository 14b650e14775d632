//! Limits of time, bytes and versions, and what groups are owed beyond them.

use strandlog_model::{GapReason, GroupChange, Selection, Start, TopicChange, Version};

use super::{Got, for_seconds};
use crate::rig::{Rig, TENANT, decode, drafts, names, pattern};

#[test]
fn a_record_expires_on_a_quiet_topic_and_its_key_goes_on_from_its_last_version() {
    let mut rig = Rig::new(0, for_seconds(10));
    rig.put("a a b");
    rig.pass(5);
    rig.put("b c");
    rig.pass(4);
    assert_eq!(rig.shows("t/**"), "a1 a2 b1 b2 c1");
    rig.pass(2);
    for _ in 0..2 {
        assert_eq!([rig.shows("t/**"), rig.shows("t/a"), rig.shows("t/b*")], ["b2 c1", "", "b2"]);
        assert_eq!(rig.finish(rig.shard().count_keys(TENANT, &pattern("t/**"))), Ok(2));
        assert_eq!(rig.usage().records, 2);
        rig.crash();
        rig.pass(1);
    }
    rig.put("a");
    assert_eq!(rig.shows("t/a"), "a3");
}

#[test]
fn a_limit_of_bytes_keeps_the_newest_whatever_their_sizes() {
    for is_set_late in [false, true] {
        let limit = || TopicChange::new().retain_bytes(Some(300_000));
        let mut rig = Rig::new(0, if is_set_late { TopicChange::new() } else { limit() });
        for round in 0..300 {
            let value = "v".repeat(if round < 200 { 9000 } else { 900 });
            rig.append(None, &drafts("a b", &value)).unwrap();
        }
        rig.restart();
        rig.set(limit());
        rig.pass(1);
        let records = rig.records();
        let bytes: usize = records.iter().map(|record| record.value.len()).sum();
        assert!((240_000..360_000).contains(&bytes), "{bytes} bytes are left");
        assert_eq!(records.last().unwrap().offset, 599);
        assert!(rig.usage().bytes.abs_diff(300_000) < 10_000, "{:?}", rig.usage());
    }
}

#[test]
fn a_limit_of_bytes_goes_by_the_records_that_are_left_whatever_has_gone_between_them() {
    crate::seeds::each(24, |seed| {
        let (keeps_last, is_set_late, is_hot_large) = (seed % 2 == 0, seed % 3 > 0, seed % 4 < 2);
        let limit = [20_000, 200_000][seed as usize / 12];
        let settings = TopicChange::new().keep_last(keeps_last.then_some(1));
        let is_early = keeps_last && !is_set_late;
        let mut rig = Rig::new(seed, settings.retain_bytes(is_early.then_some(limit)));
        let mut sizes = Vec::new();
        for key in 0..400 {
            let [own, hot] = if is_hot_large { [200, 9000] } else { [2000, 1] };
            sizes.push(1 + rig.thread.below(own));
            let hot = ("t/hot".to_owned(), vec![1; hot]);
            rig.append(None, &[(format!("t/{key}"), vec![2; sizes[key]]), hot]).unwrap();
            rig.pass(u64::from(key % 50 == 0));
        }
        if !keeps_last {
            rig.delete("hot");
        }
        if seed % 5 == 0 {
            rig.restart();
        }
        rig.set(TopicChange::new().retain_bytes(Some(limit)));
        rig.pass(5);
        // A body has a few bytes more than its key and its value.
        let left = rig.records().iter().map(|it| it.value.len() + it.key.len() + 4).sum::<usize>();
        let least = sizes.iter().sum::<usize>().min(limit as usize * 7 / 8 - 2000);
        assert!((least..=limit as usize * 8 / 7).contains(&left), "{left} of {limit} are left");
    });
}

#[test]
fn a_small_limit_of_bytes_on_an_old_topic_is_not_misled_by_one_large_record() {
    let mut rig = Rig::new(0, TopicChange::new());
    rig.put(&"a ".repeat(600));
    rig.append(None, &drafts("large", &"v".repeat(40_000))).unwrap();
    rig.put(&"b ".repeat(100));
    rig.set(TopicChange::new().retain_bytes(Some(20_000)));
    rig.pass(3);
    assert_eq!(rig.records().len(), 100);
}

#[test]
fn what_has_expired_stays_so_when_its_limit_is_lifted_and_the_power_fails() {
    for limit in [for_seconds(2), TopicChange::new().keep_last(Some(1))] {
        let mut rig = Rig::new(0, limit);
        rig.create_group("t/**", GroupChange::new());
        rig.put("a a a");
        rig.pass(5);
        let left = rig.shows("t/**");
        rig.set(TopicChange::new().retain_for(None).keep_last(None));
        rig.pass(1);
        rig.crash();
        assert!(left.len() < 3 && rig.shows("t/**") == left);
        assert_eq!(rig.drain(), "a1 a2 a3");
    }
}

#[test]
fn the_newest_record_stays_though_it_is_over_the_limit_of_bytes() {
    let rig = Rig::new(0, TopicChange::new().retain_bytes(Some(4)));
    rig.put("a b");
    rig.pass(3);
    assert_eq!(rig.shows("t/**"), "b1");
}

#[test]
fn each_key_keeps_its_last_versions_also_when_the_limit_is_lowered() {
    let mut rig = Rig::new(0, TopicChange::new().keep_last(Some(3)));
    rig.put("a a b a a c a b");
    rig.pass(2);
    assert_eq!(rig.shows("t/**"), "b1 a3 a4 c1 a5 b2");
    rig.set(TopicChange::new().keep_last(Some(1)));
    rig.pass(2);
    assert_eq!(rig.shows("t/**"), "c1 a5 b2");
    rig.set(TopicChange::new().keep_last(None));
    rig.put("a");
    rig.pass(3);
    rig.restart();
    assert_eq!(rig.shows("t/**"), "c1 a5 b2 a6");
}

#[test]
fn a_read_is_told_of_removed_records_only_if_it_asked_for_them() {
    let rig = Rig::new(0, TopicChange::new().keep_last(Some(1)));
    let (all, mut of_a, of_b) = ["t/**", "t/a", "t/b"].map(|it| Selection::new(pattern(it))).into();
    rig.put("a b");
    let [cursor, cursor_of_b] = [&all, &of_b].map(|it| Some(rig.get(it, None).2));
    rig.put("a a a b");
    rig.pass(3);

    let Got(records, gaps, _) = rig.get(&all, cursor);
    assert_eq!((&*records, gaps.len()), ("a4 b2", 1));
    assert_eq!((gaps[0].reason, gaps[0].records), (GapReason::Removed, Some(2)));
    let Got(records, gaps, _) = rig.get(&of_b, cursor_of_b);
    assert_eq!((&*records, gaps.len()), ("b2", 0));
    for (from, missing) in [(2, Some(2)), (4, None)] {
        of_a.from_version = Version(from);
        let Got(records, gaps, _) = rig.get(&of_a, None);
        assert_eq!((&*records, gaps.first().map(|gap| gap.records.unwrap())), ("a4", missing));
    }
    assert_eq!(rig.shows("t/**"), "a4 b2");
}

#[test]
fn records_that_expire_ahead_of_an_open_read_are_told_of() {
    let rig = Rig::new(0, for_seconds(5));
    (0..40).for_each(|_| _ = rig.append(None, &drafts("a", &"v".repeat(9000))).unwrap());
    let all = Selection::new(pattern("t/**"));
    let mut read = rig.finish(rig.shard().read(TENANT, all, None)).unwrap();
    let mut next = || rig.finish(read.next(1)).unwrap().unwrap();
    let given = [next(), next()].iter().map(|page| decode(&page.records).len()).sum::<usize>();
    assert!((1..40).contains(&given));
    rig.pass(30);
    let page = next();
    assert_eq!((page.gap.unwrap().records, page.end), (Some(40 - given as u64), true));
}

#[test]
fn what_a_group_is_owed_is_hidden_and_kept_until_it_is_acknowledged() {
    for keys in ["t/**", "t/a*"] {
        let mut rig = Rig::new(0, for_seconds(2));
        rig.create_group(keys, GroupChange::new());
        rig.put("a ab a");
        rig.drain_but(|record| record.key == "t/a");
        rig.put("ab other");
        rig.pass(30);
        rig.crash();
        rig.pass(1);
        let owed = if keys == "t/**" { "a1 a2 ab2 other1" } else { "a1 a2 ab2" };
        assert_eq!((&*rig.shows("t/**"), rig.usage().owed), ("", owed.split(' ').count() as u64));
        rig.finish(rig.group().retry(&pattern("t/**"))).unwrap();
        assert_eq!((&*rig.drain(), rig.status().dropped), (owed, 0));
        rig.pass(1);
        assert_eq!(rig.usage().owed, 0);
    }
}

#[test]
fn with_drop_unacked_what_a_group_is_owed_goes_and_is_counted() {
    let limits = [for_seconds(20), TopicChange::new().keep_last(Some(1))];
    for (limit, keys) in limits.into_iter().flat_map(|it| [(it.clone(), "t/**"), (it, "t/k*")]) {
        let mut rig = Rig::new(0, TopicChange::new());
        rig.create_group(keys, GroupChange::new().ack_wait(super::DAY));
        rig.put("k-held k-held k-acked");
        rig.drain_but(|record| record.key == "t/k-held");
        rig.put("k-out");
        let (holder, other) = (rig.group().join(None).unwrap(), rig.group().join(None).unwrap());
        let (out, _) = rig.pull(&holder, 1);
        rig.put("k-unread k-unread k-out");
        rig.pass(30);
        rig.put("k-held k-unread k-out");
        rig.set(limit.drop_unacked(true));
        rig.pass(3);

        let status = rig.status();
        assert_eq!((status.dropped, status.waiting_keys, rig.usage().owed), (6, 0, 0), "{keys}");
        // The key that is out stays with its consumer, though its record has gone.
        assert_eq!(rig.pull(&other, 9).1, "k-held3 k-unread3");
        holder.ack(std::iter::once((out[0].id, 1)), &mut Vec::new());
        assert_eq!(rig.pull(&other, 0).1, "k-out3");
        drop((holder, other));
        rig.crash();
        assert_eq!(rig.status().dropped, 6);
    }
}

#[test]
fn a_backlog_that_no_consumer_has_seen_is_dropped_without_being_read() {
    let mut rig = Rig::new(0, for_seconds(5).drop_unacked(true));
    rig.create_group("t/**", GroupChange::new());
    (0..50).for_each(|_| rig.put(&"a b c d ".repeat(100)));
    rig.pass(7);
    assert_eq!(rig.status().dropped, 20_000);
    assert!(rig.count("records_examined") < 1000);
}

#[test]
fn a_new_group_starts_at_what_the_limits_allow_and_a_reset_at_what_is_kept() {
    let mut rig = Rig::new(0, for_seconds(5));
    rig.create_group("t/**", GroupChange::new());
    rig.put("a b b");
    rig.drain_but(|record| record.key == "t/b");
    rig.pass(10);
    rig.put("a");
    rig.wish(
        "h",
        &strandlog_engine::catalog::Wish::CreateGroup {
            pattern: pattern("t/**"),
            settings: GroupChange::new(),
        },
    );
    let late = rig.shard().group(TENANT, "h").unwrap().join(None).unwrap();
    assert_eq!(rig.pull(&late, 9).1, "a2");
    for keys in [None, Some(pattern("t/*"))] {
        rig.finish(rig.group().reset(keys, Start::Earliest)).unwrap();
        assert_eq!(names(&rig.drain_but(|_| true)), "b1 a2");
    }
}
