//! `replay`: a whole topic is read from a server that has just started, and so caches nothing.

use strandlog_model::Result;

use super::{Run, Spent};
use crate::data::random_keys;
use crate::report::{Gaps, Speed};
use crate::server::Server;

pub async fn run(run: &Run<'_>, server: &mut Server) -> Result<Speed> {
    let sent = {
        let mut feed = run.feed(&server.connect().await?).await?;
        run.progress.begin("filling", run.records);
        feed.flood(random_keys(run.keys).take(run.records as usize)).await?;
        feed.sent
    };
    let (client, mut received) = (server.go_cold().await?, run.ledger());
    run.progress.begin("replaying", run.records);
    let work = async {
        let mut gaps = Gaps::from_now();
        let mut reader = client.read(format!("{}/**", run.options.topic)).await?;
        while let Some(record) = reader.next().await? {
            received.receive(&record)?;
            gaps.mark();
            run.progress.advance(1);
        }
        Ok(gaps)
    };
    let (spent, gaps) = Spent::on(&client, work).await?;
    received.check_complete(&sent, |_| false)?;
    Ok(run.report(run.records, spent, &gaps.latencies))
}
