//! A wish in a cluster: the lead commits it, and answers once every shard has it.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use glommio::timer::sleep;
use strandlog_engine::catalog::{Catalog, Wish};
use strandlog_model::{
    DEFAULT_TENANT, Error, ErrorKind, Result, Role, TenantId, TokenId, TopicChange, TopicId,
};
use strandlog_wire::call::Request;

use super::census::{self, Subject};
use super::{Question, RETRY, is_passing};
use crate::catalog::{LEAD, Wished};
use crate::core::Core;

/// On any node. Of the calls that change the catalog, only the lead takes more than `use_topic`.
pub(crate) async fn wish(core: Rc<Core>, wished: Wished) -> Result<()> {
    let post = &core.post;
    match (&wished.wish, &wished.asker) {
        (Wish::CreateToken { id, hash, role: Role::Admin }, None) => {
            insist_on_admin(&core, *id, hash).await
        }
        _ if post.catalog.is_lead() => grant(&core, wished).await.map(drop),
        _ if is_use_of_topic(&wished) => {
            forward(&core, Question::UseTopic { tenant: wished.tenant, name: wished.name }).await
        }
        _ => Err(post.leaderless()),
    }
}

fn is_use_of_topic(wished: &Wished) -> bool {
    matches!(wished.wish, Wish::CreateTopic { .. })
        && matches!(wished.asker, None | Some((_, Request::UseTopic { .. })))
}

/// A node asks for this as it starts, when there may be no lead yet, and no client to try again.
async fn insist_on_admin(core: &Core, id: TokenId, hash: &str) -> Result<()> {
    let deadline = Instant::now() + core.post.patience();
    loop {
        let made = match core.post.catalog.is_lead() {
            true => make_admin(core, id, hash.to_owned()).await.map(drop),
            false => forward(core, Question::MakeAdmin { id, hash: hash.to_owned() }).await,
        };
        match made {
            Err(error) if is_passing(&error) && Instant::now() < deadline => sleep(RETRY).await,
            made => return made,
        }
    }
}

async fn forward(core: &Core, question: Question) -> Result<()> {
    let post = &core.post;
    let revision = post.ask(&post.owner_of(LEAD)?, question, Arc::default()).await?;
    post.catch_up_to(revision).await
}

pub(super) async fn use_topic(core: &Core, tenant: TenantId, name: String) -> Result<u64> {
    let wish = Wish::CreateTopic { settings: TopicChange::new() };
    grant(core, Wished { tenant, name, wish, asker: None }).await
}

pub(super) async fn make_admin(core: &Core, id: TokenId, hash: String) -> Result<u64> {
    let wish = Wish::CreateToken { id, hash: hash.clone(), role: Role::Admin };
    let (tenant, name) = (TenantId::DEFAULT, DEFAULT_TENANT.to_owned());
    match grant(core, Wished { tenant, name, wish, asker: None }).await {
        // An earlier try has made it.
        Err(_) if core.post.catalog.read().tokens.find(id).is_some_and(|it| it.hash == hash) => {
            core.envoy.herald.spread(&core.post).await
        }
        outcome => outcome.map_err(retried),
    }
}

/// On the lead. Gives a revision that has the wish.
async fn grant(core: &Core, wished: Wished) -> Result<u64> {
    let (post, wished) = (&core.post, Arc::new(wished));
    post.check_lease()?;
    let granted = async {
        // Every new producer asks this, and the writer may be waiting for a store that is down.
        let has_topic =
            |catalog: &Catalog| catalog.topics.find(wished.tenant, &wished.name).is_some();
        let is_granted = is_use_of_topic(&wished)
            && post.catalog.is_lead()
            && post.catalog.has_settled(has_topic);
        let own = wished.clone();
        if !is_granted
            && let Some(topic) = post.with_writer(move |writer| writer.grant(&own, None)).await?
        {
            grant_while_holding(core, &wished, topic).await?;
        }
        let spread = core.envoy.herald.spread(post).await;
        spread.map_err(|error| {
            error.at("the change is stored, and on its way").with_kind(ErrorKind::OutcomeUnknown)
        })
    };
    granted.await.map_err(|error| if is_repeatable(&wished.wish) { retried(error) } else { error })
}

/// The hold is in the catalog, so a shard that moves meanwhile keeps to it.
async fn grant_while_holding(core: &Core, wished: &Arc<Wished>, topic: TopicId) -> Result<()> {
    let (post, _turn) = (&core.post, census::turn_to_count(core).await?);
    let outcome = async {
        let mut to_hold = Some(topic);
        // It is another topic if one of that name was made anew meanwhile.
        while let Some(topic) = to_hold {
            post.with_writer(move |writer| writer.hold(Some(topic))).await.map_err(retried)?;
            let count = post.count(post.catalog.revision(), Subject::Topic(topic)).await?;
            let (wished, counted) = (wished.clone(), count.usage.into_iter().next());
            let counted = counted.map(|usage| (topic, usage));
            to_hold = post.with_writer(move |writer| writer.grant(&wished, counted)).await?;
        }
        Ok(())
    };
    let outcome = outcome.await;
    // It has gone with the change, unless that was refused or another wish has made it.
    post.with_writer(|writer| writer.hold(None)).await.ok();
    outcome
}

/// `error`, for a wish that can simply be made again.
fn retried(error: Error) -> Error {
    match error.kind() {
        ErrorKind::OutcomeUnknown => error.with_kind(ErrorKind::Unavailable),
        _ => error,
    }
}

/// Whether a second try is answered as the first would have been.
fn is_repeatable(wish: &Wish) -> bool {
    match wish {
        Wish::CreateTopic { .. }
        | Wish::SetTopic { .. }
        | Wish::CreateGroup { .. }
        | Wish::SetGroup { .. }
        | Wish::CreateTenant { .. }
        | Wish::SetTenant { .. }
        | Wish::CloseTenant
        | Wish::AddSchema { .. }
        | Wish::AddModule { .. }
        | Wish::CreateTable { .. } => true,
        Wish::DeleteTopic
        | Wish::DeleteGroup
        | Wish::DeleteTenant
        | Wish::CreateToken { .. }
        | Wish::RevokeToken { .. }
        | Wish::DeleteSchema
        | Wish::RemoveModule
        | Wish::DeleteTable => false,
    }
}
