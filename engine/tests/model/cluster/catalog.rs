//! A node that has missed some changes of the catalog, and takes their sum.

use std::sync::Arc;

use strandlog_engine::catalog::{Catalog, Change, Wish};
use strandlog_model::extension::Point;
use strandlog_model::{
    ErrorKind, GroupChange, Role, SchemaFormat, SchemaSource, TableSettings, TenantChange,
    Timestamp, TokenId, TopicChange, Traffic,
};

use crate::rig::{Rig, TENANT, drafts, names, pattern};
use crate::seeds;

/// Some changes that may follow `catalog`. Names are few, so that they are often used again.
fn any_changes(catalog: &Catalog, dice: &mut fastrand::Rng, now: Timestamp) -> Vec<Change> {
    let tenants: Vec<_> = catalog.tenants.after("").map(|tenant| tenant.id).collect();
    let (tenant, name) = (tenants[dice.usize(..tenants.len())], ["t", "u"][dice.usize(..2)]);
    let (keys, number) = (pattern(["t/**", "u/**"][dice.usize(..2)]), dice.u64(1..4));
    let wish = match dice.u8(..20) {
        0 | 1 => Wish::CreateTopic { settings: TopicChange::new() },
        2 => Wish::SetTopic { settings: TopicChange::new().fold_after(1 + number) },
        3 => Wish::DeleteTopic,
        4 | 5 => Wish::CreateGroup { pattern: keys, settings: GroupChange::new() },
        6 => Wish::SetGroup { settings: GroupChange::new().max_attempts(number as u32) },
        7 => Wish::DeleteGroup,
        8 => Wish::CreateTenant { quotas: TenantChange::new() },
        9 => Wish::SetTenant { quotas: TenantChange::new().max_topics(Some(number)) },
        10 => Wish::DeleteTenant,
        11 => {
            Wish::CreateToken { id: TokenId(number), hash: now.0.to_string(), role: Role::Tenant }
        }
        12 => Wish::RevokeToken { id: TokenId(number) },
        13 => {
            let newest = catalog.sources.schemas.find(tenant, name).and_then(|it| it.last());
            let source = SchemaSource::new(SchemaFormat::Json, number.to_string());
            Wish::AddSchema { source, checked_against: newest.map(|it| it.info.id) }
        }
        14 => [Wish::DeleteSchema, Wish::RemoveModule, Wish::DeleteTable][dice.usize(..3)].clone(),
        15 => Wish::AddModule { code: Arc::new([number as u8]), points: vec![Point::Hook] },
        16 => {
            let (sink, options) = ("iceberg".to_owned(), Default::default());
            let settings = TableSettings { pattern: keys, sink, options, commit_after: None };
            Wish::CreateTable { tenant: None, settings }
        }
        17 => {
            let mut traffic = Traffic::default();
            traffic.bytes_out = number;
            return vec![Change::PutTraffic { tenant, traffic }];
        }
        _ => {
            let topic = catalog.topics.find(tenant, name);
            let hold = topic.map(|it| Change::HoldTopic { topic: it.id, held: number == 1 });
            return hold.into_iter().collect();
        }
    };
    catalog.decide(tenant, name, &wish, 1, now).unwrap_or_default()
}

#[test]
fn the_difference_of_two_catalogs_leads_from_one_to_the_other_also_on_a_live_shard() {
    seeds::each(40, |seed| {
        let (mut rig, dice) =
            (Rig::new(seed, TopicChange::new()), &mut fastrand::Rng::with_seed(seed));
        // The id of the topic `t`, and its records.
        let mut model = (rig.catalog.topics.get(TENANT, "t").unwrap().id, 0);
        for round in 0..12 {
            let mut newer = rig.catalog.clone();
            for step in 0..dice.i64(0..40) {
                let changes = any_changes(&newer, dice, Timestamp(100 * round + step));
                changes.iter().for_each(|change| newer.apply(change));
            }
            let changes = rig.catalog.changes_to(&newer);
            rig.shard().apply(&changes);
            assert!(rig.shard().catalog().changes().eq(newer.changes()), "{changes:#?}");
            assert_eq!(rig.shard().catalog().changes_to(&newer), []);
            rig.catalog = newer;
            if dice.u8(..6) == 0 {
                rig.restart();
            }

            let Some(topic) = rig.catalog.topics.find(TENANT, "t").map(|it| it.id) else {
                continue;
            };
            if topic != model.0 {
                model = (topic, 0);
            }
            if rig.catalog.is_held(topic) {
                assert!(!rig.try_send(&drafts("a", "")));
            } else {
                rig.append(None, &drafts("a", "")).unwrap();
                model.1 += 1;
            }
            rig.thread.settle();
            assert_eq!(rig.records().len(), model.1);
            for info in rig.catalog.groups.after(TENANT, "") {
                let group = rig.shard().group(TENANT, &info.name).unwrap();
                let status = rig.finish(group.status()).unwrap();
                let owed = if info.pattern.topic() == "t" { model.1 } else { 0 };
                assert_eq!(status.unread, owed as u64);
            }
        }
    });
}

#[test]
fn what_was_deleted_and_made_again_meanwhile_starts_afresh_and_tells_its_consumers_which() {
    let group = || Wish::CreateGroup { pattern: pattern("t/**"), settings: GroupChange::new() };
    let topic = Wish::CreateTopic { settings: TopicChange::new() };
    for (name, wishes, told, owed) in [
        ("t", [Wish::DeleteTopic, topic], ErrorKind::Moved, "b1"),
        ("g", [Wish::DeleteGroup, group()], ErrorKind::NotFound, "a1 b1"),
    ] {
        let mut rig = Rig::new(0, TopicChange::new());
        rig.wish("g", &group());
        rig.append(None, &drafts("a", "")).unwrap();
        let consumer = rig.group().join(None).unwrap();
        consumer.ack([(rig.pull(&consumer, 1).0[0].id, 1)].into_iter(), &mut Vec::new());
        let before = rig.catalog.clone();
        for wish in &wishes {
            let changes = rig.catalog.decide(TENANT, name, wish, 1, Timestamp(9)).unwrap();
            changes.iter().for_each(|change| rig.catalog.apply(change));
        }
        rig.shard().apply(&before.changes_to(&rig.catalog));
        assert_eq!(consumer.take(&mut Default::default()).unwrap_err().kind(), told);
        rig.append(None, &drafts("b", "")).unwrap();
        assert_eq!(names(&rig.records()), owed);
        assert_eq!(rig.pull(&rig.group().join(None).unwrap(), 9).1, owed);
    }
}
