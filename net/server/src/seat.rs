//! A shard as its connections share it: their list, their tenants, and the memory that they draw on.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use strandlog_engine::Shard;
use strandlog_engine::catalog::Change;
use strandlog_engine::host::Priority;
use strandlog_engine::signal::{Gate, Signal};
use strandlog_engine::uring::UringRuntime;
use strandlog_model::{Error, Result, ShardId, TenantId, TenantUsage};
use strandlog_wire::MAX_BODY;

use crate::access::Denials;
use crate::berth::Tether;
use crate::connection::{Connection, LINGER, Unfinished};
use crate::figures::Figures;
use crate::mail::Post;
use crate::stopping;
use crate::tasks::{self, within};
use crate::tenant::{Account, Intake};

/// The tenant of connections that have not said hello. No catalog has it.
const NOBODY: TenantId = TenantId(u32::MAX);

pub(crate) struct Seat {
    pub shard: Rc<Shard>,
    pub post: Arc<Post>,
    pub runtime: Rc<UringRuntime>,
    /// In a cluster, what ends its tasks.
    pub tether: Option<Rc<Tether>>,
    pub connections: RefCell<BTreeMap<u64, Weak<Connection>>>,
    /// Those of them that have not said hello, and the account that they share.
    pub strangers: RefCell<BTreeMap<u64, Weak<Connection>>>,
    pub nobody: Rc<Account>,
    /// The tenants that have a connection.
    pub accounts: RefCell<HashMap<TenantId, Rc<Account>>>,
    pub accepted: Cell<u64>,
    /// It is being handed over, and makes no more deliveries.
    pub is_leaving: Cell<bool>,
    /// Why it takes no more connections.
    pub farewell: RefCell<Option<Error>>,
    /// All its append credit, and that which no connection has.
    pub credit: usize,
    pub free_credit: Cell<usize>,
    /// Connections that wait for credit, who get it in the order they asked.
    pub wanting: Cell<usize>,
    pub credit_queue: Gate,
    /// The bytes that wait for a socket.
    pub outgoing: Cell<usize>,
    pub unfinished: Unfinished,
    /// The schemas and modules that are on their way into the catalog.
    pub uploads: Cell<usize>,
    pub figures: RefCell<Figures>,
    pub denials: Denials,
    /// Only in a cluster.
    intake: Option<Intake>,
    /// Fires when credit comes back, a connection goes or a quota changes.
    pub changed: Signal,
}

impl Seat {
    pub fn new(
        shard: Rc<Shard>,
        post: Arc<Post>,
        runtime: Rc<UringRuntime>,
        tether: Option<Rc<Tether>>,
    ) -> Self {
        // The largest frame must fit, however small the budget.
        let credit = (shard.options().budget.connections / 2).max(MAX_BODY + 4096);
        shard.runtime().spawn(Priority::Background, Box::pin(shard.clone().keep_folding()));
        Self {
            nobody: Rc::new(Account::new(&post, NOBODY, Default::default())),
            intake: post.cluster.as_ref().map(|_| Intake::of(&shard)),
            shard,
            post,
            runtime,
            tether,
            connections: RefCell::default(),
            strangers: RefCell::default(),
            accounts: RefCell::default(),
            accepted: Cell::default(),
            is_leaving: Cell::default(),
            farewell: RefCell::default(),
            credit,
            free_credit: Cell::new(credit),
            wanting: Cell::default(),
            credit_queue: Gate::new(1),
            outgoing: Cell::default(),
            unfinished: Unfinished::default(),
            uploads: Cell::default(),
            figures: RefCell::default(),
            denials: Denials::default(),
            changed: Signal::default(),
        }
    }

    pub fn id(&self) -> ShardId {
        self.shard.options().id
    }

    /// Runs `task` to its end, or until the shard leaves this node.
    #[inline]
    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        tasks::spawn(self.tether.as_ref().map(|tether| &tether.work), task);
    }

    pub fn connections(&self) -> Vec<Rc<Connection>> {
        self.connections.borrow().values().filter_map(Weak::upgrade).collect()
    }

    /// The account of `tenant`. It is listed only while a connection has it.
    pub fn account(&self, tenant: TenantId) -> Result<Rc<Account>> {
        let quotas = self.shard.catalog().tenants.by_id(tenant)?.quotas;
        let listed = self.accounts.borrow().get(&tenant).cloned();
        Ok(listed.unwrap_or_else(|| Rc::new(Account::new(&self.post, tenant, quotas))))
    }

    /// Whether so much waits for sockets that each connection should keep little.
    pub fn is_congested(&self) -> bool {
        self.outgoing.get() > self.shard.options().budget.connections / 2
    }

    /// Follows changes of the catalog.
    pub fn apply(&self, changes: &[Change]) {
        match &self.intake {
            Some(intake) => intake.apply(&self.shard, changes, &self.post.served),
            None => self.shard.apply(changes),
        }
        for change in changes {
            if let Change::PutTenant { tenant } = change {
                self.accounts.borrow().get(&tenant.id).inspect(|it| it.set_quotas(tenant.quotas));
                self.changed.notify();
            }
        }
        if changes.iter().any(|change| matches!(change, Change::DeleteToken { .. })) {
            self.connections().iter().for_each(|connection| connection.close_if_revoked());
        }
    }

    /// This shard's part of each tenant's usage. It also reports their traffic.
    pub async fn tally(&self, tenants: &[TenantId]) -> Vec<TenantUsage> {
        let mut parts = Vec::with_capacity(tenants.len());
        for tenant in tenants {
            let mut part = self.shard.tenant_usage(*tenant);
            self.intake.iter().for_each(|it| it.book(*tenant, part.traffic, &self.post.served));
            if let Some(account) = self.accounts.borrow().get(tenant) {
                account.report();
                part.connections = account.connections.get();
            }
            parts.push(part);
            self.shard.runtime().pause().await;
        }
        parts
    }

    /// Adds all that it has taken in to the node's figures.
    pub fn book_intake(&self) {
        self.intake.iter().for_each(|intake| intake.book_all(&self.shard, &self.post.served));
    }

    pub fn report_traffic(&self) {
        self.accounts.borrow().values().for_each(|account| account.report());
    }

    /// Ends its connections with `why` and takes no more, and reports their traffic.
    pub fn close(&self, why: Error) {
        self.connections().iter().for_each(|connection| connection.close(Some(why.clone())));
        self.farewell.replace(Some(why));
        self.report_traffic();
    }

    pub async fn until_deserted(&self) {
        self.changed.until(|| self.connections.borrow().is_empty()).await;
    }

    /// Lets each connection send its last answers, and stops the shard.
    pub async fn stop(&self) -> Result<()> {
        self.close(stopping());
        let stopped = self.shard.stop().await;
        within(LINGER, self.until_deserted()).await;
        stopped
    }
}
