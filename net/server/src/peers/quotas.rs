//! Telling the other nodes what tenants with quotas have passed here, so that those hold for all.
//!
//! Nothing is sent while no such tenant is busy, and nothing is sent twice.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use glommio::timer::sleep;
use strandlog_model::Result;

use super::{Question, file_of, parse};
use crate::Cluster;
use crate::core::Core;
use crate::mail::Post;
use crate::tasks::within;
use crate::tenant::Spent;

const TELL_EVERY: Duration = Duration::from_millis(100);
/// Bounds the calls that wait for a silent node.
const ANSWER: Duration = Duration::from_secs(1);
/// The tenants in one call.
const TENANTS: usize = 10_000;

pub(super) async fn keep_telling(core: Rc<Core>, cluster: Arc<dyn Cluster>) {
    loop {
        let status = cluster.status();
        let others = || status.nodes.iter().filter(|node| node.address != status.node);
        core.post.allowances.set_rivals(others().filter(|it| !it.shards.is_empty()).count());
        for spent in core.post.allowances.take_spent().chunks(TENANTS) {
            let file = file_of(&spent);
            for node in others() {
                let (post, node, file) = (core.post.clone(), node.address.clone(), file.clone());
                core.tasks.spawn(async move {
                    within(ANSWER, post.ask::<()>(&node, Question::Spent {}, file)).await;
                });
            }
        }
        sleep(TELL_EVERY).await;
    }
}

pub(super) fn hear(post: &Post, file: &[u8]) -> Result<()> {
    let spent: Vec<Spent> = parse(serde_json::from_slice(file))?;
    spent.iter().for_each(|spent| post.allowances.hear(spent));
    Ok(())
}
