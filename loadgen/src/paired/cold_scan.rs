//! `cold-scan`: a topic is read from a server that has just been restored, and so has none of it.
//!
//! The objects that hold it are downloaded once before the scan and once after.

use futures_util::{StreamExt, TryStreamExt, stream};
use strandlog_model::Result;

use super::Run;
use crate::data::random_keys;
use crate::ledger::broken;
use crate::report::{Bound, Side, Verdict};
use crate::spent::Spent;

/// The downloads that are under way at once: the most chunks that a scan fetches ahead.
const AT_ONCE: usize = 16;

pub async fn run(run: &mut Run<'_>) -> Result<()> {
    let sent = {
        let mut feed = run.feed(run.keys);
        run.progress.begin("filling", run.records);
        feed.flood(random_keys(run.keys).take(run.records as usize)).await?;
        feed.sent
    };
    run.server.stop()?;
    let objects = run.store().sealed_log().await?;
    run.restore().await?;

    let (mut downloading, bytes) = download(run, &objects).await?;
    run.progress.begin("scanning", run.records);
    let (mut received, before) = (run.ledger(run.keys), run.figure("store_bytes_got").await?);
    let scan =
        async { received.receive_all(run.client.read(run.pattern()).await?, run.progress).await };
    let (scanning, ()) = Spent::on(&run.client, scan).await?;
    received.check_complete(&sent, |_| false)?;
    let fetched = run.figure("store_bytes_got").await? - before;
    downloading.add(download(run, &objects).await?.0);
    if bytes == 0 || fetched < bytes / 10 * 9 {
        return Err(broken(format!(
            "the scan was not cold: it fetched {fetched} of {bytes} bytes"
        )));
    }

    let speed = |bytes: u64, spent: Spent| bytes as f64 / 1e6 / spent.elapsed.as_secs_f64();
    let speeds = (speed(bytes, scanning), speed(2 * bytes, downloading));
    let unit = format!("MB/s, fetching {:.2}× their bytes", fetched as f64 / bytes as f64);
    let figure = "speed over that of downloading its objects";
    run.verdicts.push(Verdict::ratio(figure, speeds, &unit, Bound::AtLeast(0.8)));
    run.sides.push(Side::new("the scan", run.records, scanning));
    run.sides.push(Side::new("downloads of its objects", 2 * objects.len() as u64, downloading));
    run.held.push("after a restore, every record came from the store".into());
    Ok(())
}

/// Downloads `objects` while the server keeps off its core, and gives their bytes.
async fn download(run: &Run<'_>, objects: &[String]) -> Result<(Spent, u64)> {
    let _suspended = run.server.suspend()?;
    run.progress.begin("downloading", objects.len() as u64);
    let downloads = stream::iter(objects).map(|name| run.store().bucket.download(name));
    let all = downloads.buffer_unordered(AT_ONCE).try_fold(0, async |sum, bytes| {
        run.progress.advance(1);
        Ok(sum + bytes)
    });
    Spent::alone(all).await
}
