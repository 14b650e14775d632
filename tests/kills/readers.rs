//! The followers, and the reading of everything once the kills are over.

use std::collections::HashMap;

use strandlog_client::Client;

use crate::model::{Model, TOPICS};

/// Follows `topic` for ever, and checks that it has no gap and no repeat.
pub async fn follow(client: &Client, model: &Model, topic: &str) {
    let mut reader = client.read(format!("{topic}/**")).follow().await.unwrap();
    for count in 0.. {
        let record = reader.next().await.unwrap().expect("a follower never ends");
        model.check(&record);
        let version = record.version().0;
        let before = model.key(record.key(), |key| std::mem::replace(&mut key.followed, version));
        assert_eq!(version, before + 1, "the follower got {record:?}");
        assert!(record.seq().is_none_or(|seq| seq == count), "the follower got {record:?}");
    }
}

/// Checks that each key holds exactly what was acknowledged, by the log and by the index.
pub async fn check_all(client: &Client, model: &Model) {
    let (mut stored, mut indexed) = (HashMap::new(), HashMap::new());
    for topic in TOPICS {
        let mut reader = client.read(format!("{topic}/**")).await.unwrap();
        while let Some(record) = reader.next().await.unwrap() {
            model.check(&record);
            let before = stored.insert(record.key().to_owned(), record.version().0);
            assert_eq!(record.version().0, before.unwrap_or(0) + 1, "{record:?}");
        }
        let mut keys = client.keys(format!("{topic}/**")).await.unwrap();
        while let Some(key) = keys.next().await.unwrap() {
            indexed.insert(key.key.to_string(), key.version.0);
        }
    }
    assert!(stored == indexed, "the index and the log disagree");

    for run in model.in_doubt.take() {
        if run.iter().any(|key| stored.contains_key(key)) {
            run.iter().for_each(|key| model.key(key, |key| key.acknowledged = key.sent));
        }
    }
    for (key, versions) in model.keys.borrow().iter() {
        let last = stored.get(key).copied().unwrap_or(0);
        assert!(
            last == versions.acknowledged && last >= versions.followed,
            "{key} ends at {last}: {versions:?}"
        );
    }
    for (key, &last) in stored.iter().take(50) {
        let history = client.read(key.as_str()).await.unwrap().collect().await.unwrap();
        assert!(history.iter().map(|record| record.version().0).eq(1..=last), "{key}");
    }
}
