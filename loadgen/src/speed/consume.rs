//! `consume`: a group acknowledges each record of a backlog, until its acks are durable.

use strandlog_client::Client;
use strandlog_model::Result;

use super::{Run, Spent};
use crate::data::random_keys;
use crate::feed::Feed;
use crate::group::Group;
use crate::report::{Gaps, Speed};

pub async fn run(run: &Run<'_>, address: &str) -> Result<Speed> {
    let client = run.connect(address).await?;
    let mut feed = run.feed(&client).await?;
    let (topic, sent) = (&run.options.topic, feed.sent.clone());
    let work = async |group: &mut Group| measure(run, &client, &mut feed, group).await;
    Group::from_now_during(&client, topic, sent, run.progress, work).await
}

async fn measure(
    run: &Run<'_>,
    client: &Client,
    feed: &mut Feed,
    group: &mut Group,
) -> Result<Speed> {
    run.progress.begin("filling", run.records);
    feed.flood(random_keys(run.keys).take(run.records as usize)).await?;
    run.progress.begin("consuming", run.records);
    let work = async {
        let mut gaps = Gaps::from_now();
        group.drain(client, run.records, || gaps.mark()).await.map(|()| gaps)
    };
    let (spent, gaps) = Spent::on(client, work).await?;
    group.check(client, &feed.sent, |_| false).await?;
    Ok(run.report(run.records, spent, &gaps.latencies))
}
