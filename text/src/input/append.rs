//! From what a line or a flag says to what the client appends.

use strandlog_client::{Appended, Client, NewRecord, Ticket};
use strandlog_model::record::Body;
use strandlog_model::{Error, ErrorKind, Result, Version};

/// Reads a header that is written `NAME=VALUE`.
pub fn header(text: &str) -> Result<(String, String)> {
    let pair = text.split_once('=').filter(|pair| !pair.0.is_empty());
    let (name, value) = pair.ok_or_else(|| Error::bad_input("write NAME=VALUE"))?;
    Ok((name.to_owned(), value.to_owned()))
}

/// The record of a checked `body`. That of a snapshot is to be followed by [`make_snapshot`].
#[inline]
pub fn new_record<'a>(expect: Option<Version>, body: &Body<'a>) -> NewRecord<'a> {
    // The key was checked, so it is UTF-8.
    let mut record = NewRecord::new(str::from_utf8(body.key).unwrap_or_default());
    if let Some(value) = body.value {
        record = record.value(value);
    }
    if let Some(time) = body.event_time {
        record = record.event_time(time);
    }
    if let Some(id) = body.id {
        record = record.id(id);
    }
    if let Some(version) = expect {
        record = record.expect_version(version);
    }
    record = body.headers().fold(record, |record, (name, value)| match value {
        Some(value) => record.header(name, value),
        None => record.null_header(name),
    });
    if body.is_snapshot {
        // It replaces all before it, which must not be records that the file knows nothing of.
        record =
            record.expect_version(expect.unwrap_or_default()).header("strandlog-snapshot", "true");
    }
    record
}

/// Makes the record of `ticket` the snapshot of `key`, also if no group has acknowledged it.
pub async fn make_snapshot(
    client: &Client,
    ticket: Ticket,
    key: &str,
    value: &[u8],
) -> Result<Appended> {
    let answer = ticket.await;
    let (version, is_duplicate) = match &answer {
        Ok(appended) => (appended.version, appended.duplicate),
        Err(error) => {
            error.unacknowledged().map(|it| (it.version, it.duplicate)).ok_or(error.clone())?
        }
    };
    if is_duplicate {
        // An earlier run may have stopped short of it, or it may have been replaced since.
        let first = client.read(key).limit(1).await?.next().await?;
        if first.is_none_or(|it| (it.version(), it.is_snapshot()) > (version, false)) {
            return answer;
        }
    }
    snapshot(client, key, version, value).await.and(answer)
}

/// Takes a snapshot that is not to share the fate of another one that went before it.
pub async fn snapshot(client: &Client, key: &str, through: Version, value: &[u8]) -> Result<()> {
    loop {
        match client.snapshot(key, through, value).await {
            Err(error) if error.kind() == ErrorKind::EarlierBatchFailed => {}
            result => return result,
        }
    }
}
