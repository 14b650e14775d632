//! A shard as its connections share it: their list, their tenants, and the memory that they draw on.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use futures_lite::future::or;
use strandlog_engine::Shard;
use strandlog_engine::catalog::Change;
use strandlog_engine::host::Priority;
use strandlog_engine::signal::{Gate, Signal};
use strandlog_engine::uring::UringRuntime;
use strandlog_model::{Result, TenantId, TenantUsage};
use strandlog_wire::MAX_BODY;

use crate::connection::{Connection, LINGER, Unfinished};
use crate::figures::Figures;
use crate::mail::Post;
use crate::stopping;
use crate::tenant::Account;

/// The tenant of connections that have not said hello. No catalog has it.
const NOBODY: TenantId = TenantId(u32::MAX);

pub(crate) struct Seat {
    pub shard: Rc<Shard>,
    pub post: Arc<Post>,
    pub runtime: Rc<UringRuntime>,
    pub connections: RefCell<BTreeMap<u64, Weak<Connection>>>,
    /// Those of them that have not said hello, and the account that they share.
    pub strangers: RefCell<BTreeMap<u64, Weak<Connection>>>,
    pub nobody: Rc<Account>,
    /// The tenants that have a connection.
    pub accounts: RefCell<HashMap<TenantId, Rc<Account>>>,
    pub accepted: Cell<u64>,
    /// It takes no more connections.
    pub is_closed: Cell<bool>,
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
    /// Fires when credit comes back, a connection goes or a quota changes.
    pub changed: Signal,
}

impl Seat {
    pub fn new(shard: Rc<Shard>, post: Arc<Post>, runtime: Rc<UringRuntime>) -> Self {
        // The largest frame must fit, however small the budget.
        let credit = (shard.options().budget.connections / 2).max(MAX_BODY + 4096);
        shard.runtime().spawn(Priority::Background, Box::pin(shard.clone().keep_folding()));
        Self {
            nobody: Rc::new(Account::new(&post, NOBODY, Default::default())),
            shard,
            post,
            runtime,
            connections: RefCell::default(),
            strangers: RefCell::default(),
            accounts: RefCell::default(),
            accepted: Cell::default(),
            is_closed: Cell::default(),
            credit,
            free_credit: Cell::new(credit),
            wanting: Cell::default(),
            credit_queue: Gate::new(1),
            outgoing: Cell::default(),
            unfinished: Unfinished::default(),
            uploads: Cell::default(),
            figures: RefCell::default(),
            changed: Signal::default(),
        }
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
        self.shard.apply(changes);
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
            if let Some(account) = self.accounts.borrow().get(tenant) {
                account.report();
                part.connections = account.connections.get();
            }
            parts.push(part);
            self.shard.runtime().pause().await;
        }
        parts
    }

    /// Ends its connections and takes no more, and reports their traffic.
    pub fn close(&self) {
        self.is_closed.set(true);
        self.connections().iter().for_each(|connection| connection.close(Some(stopping())));
        self.accounts.borrow().values().for_each(|account| account.report());
    }

    /// Lets each connection send its last answers, and stops the shard.
    pub async fn stop(&self) -> Result<()> {
        self.close();
        let stopped = self.shard.stop().await;
        let gone = self.changed.until(|| self.connections.borrow().is_empty());
        or(gone, self.shard.runtime().sleep(LINGER)).await;
        stopped
    }
}
