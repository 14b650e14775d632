//! What frames carry. Whatever is read can be written, and then reads the same.

use std::fmt::Debug;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Serialize, de::DeserializeOwned};
use strandlog_client::Cursor;
use strandlog_engine::catalog::Wish;
use strandlog_fuzz::host::{Contents, Host};
use strandlog_fuzz::sample::{Running, SAMPLE, TENANT};
use strandlog_fuzz::tour;
use strandlog_model::batch::{Item, Outcome};
use strandlog_model::bytes::Reader;
use strandlog_model::cluster::{ClusterStatus, Membership, NodeInfo, Redirect};
use strandlog_model::record::Stored;
use strandlog_model::report::{GroupStatus, KeyStatus, Stats};
use strandlog_model::{
    Error, ErrorKind, Gap, GroupChange, GroupInfo, KeyHash, Order, Position, Result, Role,
    Selection, Start, TenantChange, Token, TokenId, TopicChange, TopicInfo,
};
use strandlog_wire::call::{self, Request, Stuck, Welcome};

fn each<'a, T>(bytes: &'a [u8], decode: fn(&mut Reader<'a>) -> Result<T>) -> Result<Vec<T>> {
    let mut input = Reader::new(bytes);
    std::iter::from_fn(|| (!input.is_empty()).then(|| decode(&mut input))).collect()
}

pub fn items(records: &[u8]) -> Result<Vec<Item<'_>>> {
    let items = each(records, Item::decode)?;
    for item in &items {
        let mut bytes = Vec::new();
        Item::encode(item.terms, &item.body, &mut bytes);
        let again = Item::decode(&mut Reader::new(&bytes)).unwrap();
        assert_eq!((again.terms, again.body), (item.terms, item.body));
        assert_eq!((again.encoded, item.body.encoded_len()), (item.encoded, item.encoded.len()));
        _ = (item.body.check(), item.body.headers().count());
    }
    Ok(items)
}

pub fn outcomes(answer: &[u8]) -> Result<Vec<Outcome>> {
    let (outcomes, mut bytes) = (each(answer, Outcome::decode)?, Vec::new());
    outcomes.iter().for_each(|outcome| outcome.encode(&mut bytes));
    assert_eq!(each(&bytes, Outcome::decode).as_ref(), Ok(&outcomes));
    Ok(outcomes)
}

pub fn stored(records: &[u8]) {
    for Stored { stamp, body, .. } in Stored::each(records).flatten() {
        let (mut encoded, mut bytes) = (Vec::new(), Vec::new());
        body.encode(&mut encoded);
        stamp.put_record(&encoded, &mut bytes);
        let again = Stored::decode(&mut Reader::new(&bytes));
        assert_eq!(again, Ok(Stored { stamp, body, bytes: &bytes }));
    }
}

/// A shard refuses a batch whole, or has after a kill exactly the records that it called stored.
pub fn append(records: &[u8]) {
    let host = Host::new(Contents::new(), 0);
    let open = || Running::open(host.clone(), &SAMPLE.catalog, u64::MAX).unwrap();
    let usage = |running: &Running| running.shard.usage(TENANT, "t").unwrap();
    let (running, mut expected) = (open(), Vec::new());
    match running.append("t", 1, records) {
        Ok(receipt) => {
            let (items, outcomes) = (items(records).unwrap(), outcomes(&receipt.outcomes).unwrap());
            assert_eq!(items.len(), outcomes.len());
            for (item, outcome) in items.into_iter().zip(outcomes) {
                item.body.check().unwrap();
                if let Outcome::Stored(version) = outcome {
                    expected.push((version, item.body));
                }
            }
        }
        Err(error) => {
            return assert_eq!((error.kind(), usage(&running).records), (ErrorKind::BadInput, 0));
        }
    }
    let before = usage(&running);
    drop(running);
    let running = open();
    let (records, ended) = tour::records(&running, "t/**");
    let records = records.concat();
    let found = Stored::each(&records).flatten().map(|record| (record.stamp.version, record.body));
    assert_eq!((found.collect(), ended, usage(&running)), (expected, Ok(()), before));
}

pub fn json_samples() -> Vec<Vec<u8>> {
    let (name, pattern) = (|| "g".to_owned(), || "t/*/b*".parse().unwrap());
    let hour = Duration::from_secs(3600);
    let settings = GroupChange::new().ack_wait(hour).backoff(hour).from(Start::At(1.into()));
    let requests = [
        Request::SetTopic {
            name: "t".into(),
            settings: TopicChange::new().order(Order::Total).dedupe_window(hour),
        },
        Request::CreateGroup { name: "new".into(), pattern: pattern(), settings },
        Request::StuckKeys { name: name(), from: 1.into(), older_than: Some(hour) },
        Request::SkipRecord { name: name(), key: "t/k".parse().unwrap(), version: None },
        Request::ResetGroup { name: name(), pattern: Some(pattern()), from: Start::Now },
        Request::Read {
            selection: Selection::new(pattern()),
            resume: Some(Position::default()),
            credit: 1,
        },
        Request::Join { group: 1.into(), epoch: Some(1) },
        Request::Hello {
            client: name(),
            token: Some(Token::new(&format!("slt_{:016x}_{:064x}", 1, 2))),
        },
        Request::SetTenant {
            name: "default".into(),
            quotas: TenantChange::new().max_bytes(Some(1)),
        },
        Request::CreateToken {
            tenant: "default".into(),
            role: Role::Scoped(vec!["read:t/*".parse().unwrap()]),
        },
        Request::RevokeToken { id: TokenId(1) },
        Request::PeerHello { secret: Token::new("secret"), tenant: Some(TENANT) },
        Request::Nodes {},
        Request::ClusterStatus {},
        Request::DrainNode { node: "a:1".into(), drain: true },
        Request::Peer {
            service: name(),
            question: serde_json::json!({ "shards": [1, 2], "name": null }),
            file: Default::default(),
        },
    ];
    let (catalog, nodes) = (&SAMPLE.catalog, vec!["a:1".to_owned(), "[::1]:2".to_owned()]);
    let redirect = Redirect {
        owner: nodes.first().cloned(),
        nodes: nodes.clone(),
        lease: Some(hour),
        ..Redirect::default()
    };
    let failures = [(2, name())].into();
    let node = NodeInfo { shards: vec![1.into()], failures, ..NodeInfo::default() };
    let status = ClusterStatus { shards: 3, nodes: vec![node], ..ClusterStatus::default() };
    let replies = [
        serde_json::to_vec(&Error::elsewhere(redirect, "it has moved")),
        serde_json::to_vec(&Membership { node: name(), nodes, lease: hour }),
        serde_json::to_vec(&status),
        serde_json::to_vec(catalog.topics.get(TENANT, "t").unwrap()),
        serde_json::to_vec(catalog.groups.get(TENANT, "g").unwrap()),
        serde_json::to_vec(&GroupStatus::default()),
        serde_json::to_vec(&Stats::default()),
    ];
    requests.iter().map(serde_json::to_vec).chain(replies).map(Result::unwrap).collect()
}

pub fn json(json: &[u8]) {
    fn reply<T: Serialize + DeserializeOwned + PartialEq + Debug>(json: &[u8]) {
        if let Ok(reply) = call::parse_reply::<T>(json) {
            assert_eq!(call::parse_reply(&serde_json::to_vec(&reply).unwrap()), Ok(reply));
        }
    }
    let replies = [
        reply::<Welcome>,
        reply::<Stuck>,
        reply::<Gap>,
        reply::<TopicInfo>,
        reply::<GroupInfo>,
        reply::<GroupStatus>,
        reply::<KeyStatus>,
        reply::<Stats>,
        reply::<Error>,
        reply::<Membership>,
        reply::<ClusterStatus>,
    ];
    replies.into_iter().for_each(|reply| reply(json));
    if let Ok(status) = call::parse_reply::<ClusterStatus>(json) {
        assert!(status.unowned().iter().take(8).all(|&shard| status.owner(shard).is_none()));
    }

    let Ok(request) = call::parse_request(json) else { return };
    let again = call::parse_request(&serde_json::to_vec(&request).unwrap()).unwrap();
    // A peer's question is any JSON, and a fraction's last digit need not survive.
    assert!(again == request || matches!(again, Request::Peer { .. }));
    let (name, wish) = match request {
        Request::Hello { token, .. } => {
            _ = token.map(|token| token.id());
            return;
        }
        Request::SetTenant { name, quotas } => (name, Wish::SetTenant { quotas }),
        Request::CreateToken { tenant, role } => {
            (tenant, Wish::CreateToken { id: TokenId(1), hash: String::new(), role })
        }
        Request::SetTopic { name, settings } => (name, Wish::SetTopic { settings }),
        Request::CreateGroup { name, pattern, settings } => {
            (name, Wish::CreateGroup { pattern, settings })
        }
        _ => return,
    };
    // The catalog must be able to read back whatever a client can put in it.
    if let Ok(changes) = SAMPLE.catalog.decide(TENANT, &name, &wish, 2, 0.into()) {
        assert_eq!(
            serde_json::from_slice(&serde_json::to_vec(&changes).unwrap()).ok(),
            Some(changes)
        );
    }
}

fn seal_cursor(fields: &[u8]) -> String {
    let sum = (KeyHash::of(fields).0 as u32).to_le_bytes();
    format!("sc1.{}", URL_SAFE_NO_PAD.encode([fields, &sum].concat()))
}

pub fn cursor_sample() -> Vec<u8> {
    let fields = [&[9; 16][..], &[0, 1, 4, 2, 0x80, 1, 7]].concat();
    seal_cursor(&fields).parse::<Cursor>().expect("a sealed cursor passes its checksum");
    fields
}

pub fn cursor(fields: &[u8]) {
    for text in [seal_cursor(fields), String::from_utf8_lossy(fields).into_owned()] {
        if let Ok(cursor) = text.parse::<Cursor>() {
            assert_eq!(cursor.to_string().parse(), Ok(cursor));
        }
    }
}
