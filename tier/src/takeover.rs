//! Claiming a chain in a time that follows neither its length nor the pace of its owner.
//!
//! Two small objects beside the chain help. Fencing rests on neither, so each may be old, late
//! or missing:
//!
//! - the *hint* says from where to list, and below where only claims are left;
//! - the *notice* asks an owner to stop. A claim takes several round trips and a link only one,
//!   so a busy owner would win every race for the next number.

use std::rc::Rc;

use strandlog_model::Result;
use strandlog_model::bytes::{Put, Reader};

use crate::chain::{CLAIMS, Claims, numbers};
use crate::{Chain, Head, Store};

const HINT: &str = "hint";
const NOTICE: &str = "notice";

/// What an owner has said of its chain. Once true, it stays so.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Hint {
    /// The chain has had this link.
    reached: u64,
    /// The links before this one are claims, or deleted.
    pub pruned: u64,
}

impl Hint {
    /// One that cannot be read, perhaps since its key has been retired, is as good as none.
    async fn read(store: &dyn Store) -> Self {
        let object = store.get(HINT).await.ok().flatten().unwrap_or_default();
        let mut input = Reader::new(&object);
        match (input.varint(), input.varint()) {
            (Ok(reached), Ok(pruned)) if pruned <= reached => Self { reached, pruned },
            _ => Self::default(),
        }
    }
}

impl Chain {
    /// As [`Chain::claim`], for a chain that moves between the nodes of a cluster.
    ///
    /// `nonce_after` is shown each link that the claim tries to follow, before that put. It
    /// refuses, or gives a random number that no other claimant has.
    pub async fn take_over(
        store: Rc<dyn Store>,
        owner: u64,
        mut nonce_after: impl AsyncFnMut(Head) -> Result<u64>,
    ) -> Result<Self> {
        let hint = Hint::read(&*store).await;
        let (mut from, mut known, mut notified) = (hint.reached, (0, Claims::default()), 0);
        for attempt in 0..CLAIMS {
            let newest = Self::newest_from(&*store, from).await?;
            let nonce = nonce_after(newest).await?;
            if attempt > 0 && std::mem::replace(&mut notified, newest.claim) != newest.claim {
                let mut notice = Vec::new();
                notice.put_varint(newest.claim);
                store.put(NOTICE, notice).await?;
            }
            if known.0 != newest.claim {
                known = (newest.claim, Claims::read(&*store, newest).await?);
            }
            // A hint that is ahead is not this chain's.
            let hint = if hint.reached <= newest.number { hint } else { Hint::default() };
            let mut claims = known.1.clone();
            claims.forget_before(hint.pruned);
            from = newest.number;
            let Some(head) = Self::put_claim(&*store, newest, (owner, nonce), &mut claims).await?
            else {
                continue;
            };
            // After a stall, the number may have been free only because its link was deleted.
            if numbers(&*store, head.number).await?.last() == Some(&head.number) {
                let pruned = claims.from;
                let chain = Self::new(store, head, Default::default());
                chain.unlisted.replace(Some(claims));
                chain.pruned.set(pruned);
                chain.hinted.set(Hint { pruned, ..hint });
                return Ok(chain);
            }
        }
        Err(Self::contested(&*store))
    }

    /// Whether the hint is `links` behind, or does not know of a pruning.
    pub fn is_hint_due(&self, links: u64) -> bool {
        let hint = self.hinted.get();
        self.head().number >= hint.reached.saturating_add(links) || self.pruned.get() > hint.pruned
    }

    /// Leaves a hint for the next [`Chain::take_over`].
    pub async fn hint(&self) -> Result<()> {
        let hint = Hint { reached: self.head().number, pruned: self.pruned.get() };
        let mut out = Vec::new();
        [hint.reached, hint.pruned].into_iter().for_each(|number| out.put_varint(number));
        self.store.put(HINT, out).await?;
        self.hinted.set(hint);
        Ok(())
    }

    /// Whether a [`Chain::take_over`] has lost a race against this owner, which should then stop.
    pub async fn has_notice(&self) -> Result<bool> {
        let notice = self.store.get(NOTICE).await?.unwrap_or_default();
        Ok(Reader::new(&notice).varint().is_ok_and(|claim| claim == self.head().claim))
    }
}
