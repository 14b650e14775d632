//! A series of numbered objects with one writer, who is fenced by put-if-absent alone.
//!
//! An owner puts one link at a time, each at the next number. A new owner puts a *claim* there,
//! and claims are never deleted. So however long the former owner stalls, its next new link
//! meets that claim:
//!
//! ```text
//! former owner:  7 ── 8 ············································ 9? it is taken: fenced
//! new owner:            lists ── claims 9 ── 10 ── 11 ── deletes 7, 8, 10
//! ```
//!
//! A claim never passes through the codec. So it fences an owner that lacks the new one's key,
//! and keeps no key in use.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;

use futures_util::TryStreamExt;
use strandlog_model::{Error, ErrorKind, Result};

use crate::takeover::Hint;
use crate::{Body, Head, Mark, Store};

const FOLDER: &str = "chain";
/// How often a claim is tried while a former owner is still adding links.
pub(crate) const CLAIMS: usize = 2000;
/// The most links that one request deletes.
const DELETES: usize = 1000;

/// A chain that has been claimed.
pub struct Chain {
    pub(crate) store: Rc<dyn Store>,
    head: Cell<Head>,
    /// The next link, from before its first put until the store is known to have it.
    pending: RefCell<Option<(Head, Vec<u8>)>>,
    /// The links that are there and are no claims.
    links: RefCell<BTreeSet<u64>>,
    /// The claims among the former owners' links, while those are not in `links` yet.
    pub(crate) unlisted: RefCell<Option<Claims>>,
    /// The links before this one are claims, or deleted.
    pub(crate) pruned: Cell<u64>,
    pub(crate) hinted: Cell<Hint>,
}

/// The claims of a chain from some link on. No owner deletes a link before that.
#[derive(Clone, Debug, Default)]
pub(crate) struct Claims {
    pub from: u64,
    numbers: Vec<u64>,
}

impl Claims {
    /// Those up to `head`.
    pub async fn read(store: &dyn Store, head: Head) -> Result<Self> {
        if head.claim == 0 {
            return Ok(Self::default());
        }
        match Chain::read(store, head.claim).await? {
            (_, Body::Claim(numbers)) => Ok(Self { from: 0, numbers }),
            (_, Body::LaterClaim { from, claims }) => Ok(Self { from, numbers: claims }),
            _ => Err(Error::damaged("it is no claim").at(store.describe(&name(head.claim)))),
        }
    }

    pub fn forget_before(&mut self, link: u64) {
        self.from = self.from.max(link);
        self.numbers.retain(|&number| number >= link);
    }

    fn body(&self) -> Body {
        match self.from {
            0 => Body::Claim(self.numbers.clone()),
            from => Body::LaterClaim { from, claims: self.numbers.clone() },
        }
    }

    /// `links`, which start where these do, without the claims.
    fn others(&self, mut links: BTreeSet<u64>) -> BTreeSet<u64> {
        self.numbers.iter().for_each(|claim| _ = links.remove(claim));
        links
    }
}

fn name(number: u64) -> String {
    format!("{FOLDER}/{number:020}")
}

/// The links that are there, from `first` on.
pub(crate) async fn numbers(store: &dyn Store, first: u64) -> Result<BTreeSet<u64>> {
    let mut pages = match first.checked_sub(1) {
        Some(before) => store.list_after(FOLDER, &format!("{before:020}")),
        None => store.list(FOLDER),
    };
    let mut numbers = BTreeSet::new();
    while let Some(page) = pages.try_next().await? {
        numbers.extend(page.iter().filter_map(|name| name.parse::<u64>().ok()));
    }
    Ok(numbers.split_off(&first))
}

async fn find(store: &dyn Store, number: u64) -> Result<Option<(Head, Body)>> {
    let link = store.get(&name(number)).await?.map(|link| Head::decode(number, &link));
    link.transpose().map_err(|error| error.at(store.describe(&name(number))))
}

fn missing(store: &dyn Store, number: u64) -> Error {
    Error::damaged(format!("{} is missing", store.describe(&name(number))))
}

impl Chain {
    /// The link with `number`, which must be there.
    pub async fn read(store: &dyn Store, number: u64) -> Result<(Head, Body)> {
        find(store, number).await?.ok_or_else(|| missing(store, number))
    }

    /// The manifest that `head` rests on, if it has one.
    pub async fn manifest(store: &dyn Store, head: Head) -> Result<Option<Vec<u8>>> {
        if head.manifest == 0 {
            return Ok(None);
        }
        match Self::read(store, head.manifest).await? {
            (_, Body::Manifest(manifest)) => Ok(Some(manifest)),
            _ => Err(Error::damaged("it is no manifest").at(store.describe(&name(head.manifest)))),
        }
    }

    /// The state of the chain in `store`, which this leaves as it is. An empty one has number 0.
    pub async fn newest(store: &dyn Store) -> Result<Head> {
        Self::newest_from(store, 0).await
    }

    /// The same for one who knows that the chain has had the link `first`, and so lists only from there.
    pub async fn newest_from(store: &dyn Store, mut first: u64) -> Result<Head> {
        let mut vanished = None;
        loop {
            let Some(&number) = numbers(store, first).await?.last() else {
                if std::mem::take(&mut first) == 0 {
                    return Ok(Head::default());
                }
                continue;
            };
            match find(store, number).await? {
                Some((head, _)) => return Ok(head),
                // Its owner may have added links since the listing, and deleted this one.
                None if vanished.replace(number) < Some(number) => {}
                None => return Err(missing(store, number)),
            }
        }
    }

    /// Takes the chain for `owner`, if `admit` lets it go on from the newest link.
    /// It raises the mark's epoch by one. `nonce` must be random.
    pub async fn claim(
        store: Rc<dyn Store>,
        (owner, nonce): (u64, u64),
        admit: impl Fn(Head) -> Result<()>,
    ) -> Result<Self> {
        for _ in 0..CLAIMS {
            let newest = Self::newest(&*store).await?;
            admit(newest)?;
            let mut claims = Claims::read(&*store, newest).await?;
            let Some(head) = Self::put_claim(&*store, newest, (owner, nonce), &mut claims).await?
            else {
                continue;
            };
            // After a stall, the number may have been free only because its link was deleted.
            let links = numbers(&*store, claims.from).await?;
            if links.last() == Some(&head.number) {
                return Ok(Self::new(store, head, claims.others(links)));
            }
        }
        Err(Self::contested(&*store))
    }

    pub(crate) fn new(store: Rc<dyn Store>, head: Head, links: BTreeSet<u64>) -> Self {
        let (head, links) = (Cell::new(head), RefCell::new(links));
        let (pending, unlisted, pruned, hinted) = Default::default();
        Self { store, head, pending, links, unlisted, pruned, hinted }
    }

    /// Puts a claim after `newest`, and adds it to `claims`. `None` if another link is there.
    pub(crate) async fn put_claim(
        store: &dyn Store,
        newest: Head,
        (owner, nonce): (u64, u64),
        claims: &mut Claims,
    ) -> Result<Option<Head>> {
        let number = newest.number + 1;
        claims.numbers.push(number);
        let mark = Mark { epoch: newest.mark.epoch.saturating_add(1), ..newest.mark };
        let head = Head { number, owner, claim: number, mark, nonce, ..newest };
        let is_put = store.create_plain(&name(number), head.encode(&claims.body())).await?
            || find(store, number).await?.is_some_and(|(found, _)| found.nonce == nonce);
        Ok(is_put.then_some(head))
    }

    pub(crate) fn contested(store: &dyn Store) -> Error {
        let message = format!("another server keeps writing to {}; stop it", store.describe(""));
        Error::new(ErrorKind::Fenced, message)
    }

    /// Checks that the store refuses to create an object that is there, as all fencing needs.
    pub async fn probe(&self) -> Result<()> {
        let claim = self.head().claim;
        let (head, body) = Self::read(&*self.store, claim).await?;
        if !self.store.create_plain(&name(claim), head.encode(&body)).await? {
            return Ok(());
        }
        let message = format!(
            "{} ignores conditional puts, so two servers could overwrite each other's data; \
             use a store that honours If-None-Match",
            self.store.describe("")
        );
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    /// The newest link that the store is known to have.
    pub fn head(&self) -> Head {
        self.head.get()
    }

    /// Makes the next link, for [`Chain::commit`] to put. The one before must be committed.
    pub fn stage(&self, mark: Mark, body: &Body) {
        let mut head = Head { number: self.head().number + 1, mark, ..self.head() };
        if matches!(body, Body::Manifest(_)) {
            head.manifest = head.number;
        }
        let before = self.pending.replace(Some((head, head.encode(body))));
        assert!(before.is_none(), "a link that may be in the store cannot be replaced");
    }

    /// Puts the staged link, if there is one. After an error other than
    /// [`ErrorKind::Fenced`] it may or may not be there; call this again.
    pub async fn commit(&self) -> Result<()> {
        let Some((head, link)) = self.pending.borrow().clone() else { return Ok(()) };
        if !self.store.create(&name(head.number), link).await? && !self.is_own(head.number).await? {
            // A store may refuse a put while another of the same name is under way.
            let link = self.store.describe(&name(head.number));
            return Err(Error::new(ErrorKind::Failed, format!("{link} is taken, but not there")));
        }
        self.pending.take();
        self.head.set(head);
        self.links.borrow_mut().insert(head.number);
        Ok(())
    }

    /// Fails with [`ErrorKind::Fenced`] if another owner has claimed the chain. It writes nothing.
    pub async fn check(&self) -> Result<()> {
        self.is_own(self.head().number + 1).await.map(drop)
    }

    /// Whether this owner's link is at `number`, or none is.
    async fn is_own(&self, number: u64) -> Result<bool> {
        match find(&*self.store, number).await? {
            Some((found, _)) if found.nonce != self.head().nonce => Err(Self::fenced(&*self.store)),
            found => Ok(found.is_some()),
        }
    }

    /// The error for an owner whose chain in `store` another has claimed.
    pub fn fenced(store: &dyn Store) -> Error {
        let message = format!(
            "another server has taken over {}; use that one, or `serve --restore` with an empty --data",
            store.describe("")
        );
        Error::new(ErrorKind::Fenced, message)
    }

    /// Deletes the links before `first`, which no manifest may need. Claims stay.
    pub async fn prune(&self, first: u64) -> Result<()> {
        let unlisted = self.unlisted.borrow().clone().filter(|claims| claims.from < first);
        if let Some(claims) = unlisted {
            let former = claims.others(numbers(&*self.store, claims.from).await?);
            // What follows this owner's claim may be a later owner's.
            self.links.borrow_mut().extend(former.range(..self.head().claim));
            self.unlisted.take();
        }
        loop {
            let old: Vec<_> = self.links.borrow().range(..first).take(DELETES).copied().collect();
            if old.is_empty() {
                self.pruned.set(self.pruned.get().max(first.min(self.head().number)));
                return Ok(());
            }
            self.store.delete(old.iter().copied().map(name).collect()).await?;
            old.iter().for_each(|number| _ = self.links.borrow_mut().remove(number));
        }
    }
}
