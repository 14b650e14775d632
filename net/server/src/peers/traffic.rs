//! Taking the tenants' traffic to the lead, which saves it.
//!
//! What gets no answer is not sent again, so a failure can leave a bill too low but never too high.

use std::rc::Rc;
use std::time::Duration;

use glommio::timer::sleep;
use strandlog_model::{Error, Result, TenantId, Traffic};

use super::{Question, RETRY, file_of, parse};
use crate::catalog::LEAD;
use crate::core::Core;
use crate::mail::Post;
use crate::tasks::within;

const REPORT_EVERY: Duration = Duration::from_millis(500);
/// How long the lead has to answer.
const ANSWER: Duration = Duration::from_secs(5);
/// How long a handover waits for there to be a lead. The node goes on trying for as long as it runs.
const PARTING: Duration = Duration::from_secs(1);
/// The tenants in one call.
const TENANTS: usize = 10_000;

pub(super) async fn keep_reporting(core: Rc<Core>) {
    loop {
        sleep(REPORT_EVERY).await;
        report(&core).await.ok();
    }
}

/// Returns once the lead has all that this node's shards have reported.
pub(super) async fn report(core: &Core) -> Result<()> {
    let (post, _turn) = (&core.post, core.envoy.reporting.enter().await);
    if post.catalog.is_lead() || post.unsaved.is_empty() {
        return Ok(());
    }
    let lead = post.owner_of(LEAD)?;
    let send = async |traffic: &[(TenantId, Traffic)]| {
        let sent = post.exchange::<()>(&lead, Question::Traffic {}, file_of(&traffic));
        let silent = || Err(Error::unavailable(format!("{lead} does not answer")));
        within(ANSWER, sent).await.unwrap_or_else(silent)
    };
    // So that nothing is lost to a lead that has been dead for a while.
    send(&[]).await??;
    loop {
        let traffic = post.unsaved.take(TENANTS);
        send(&traffic).await?.inspect_err(|_| post.unsaved.add_all(&traffic))?;
        if traffic.len() < TENANTS {
            return Ok(());
        }
    }
}

pub(super) fn receive(post: &Post, file: &[u8]) -> Result<()> {
    if !post.catalog.is_lead() {
        return Err(post.leaderless());
    }
    post.unsaved.add_all(&parse::<Vec<_>>(serde_json::from_slice(file))?);
    Ok(())
}

impl Post {
    /// Gives the lead the traffic of a shard that is leaving, since the node may be about to stop.
    pub async fn hand_traffic_on(&self) {
        let insist = async {
            let has_company = || self.membership().is_some_and(|it| it.nodes.len() > 1);
            while self.errand(|core| async move { report(&core).await }).await.is_err()
                && has_company()
            {
                sleep(RETRY).await;
            }
        };
        within(PARTING, insist).await;
    }
}
