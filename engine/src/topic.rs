//! A topic's share of one shard.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;

use strandlog_model::{
    Durability, Error, ErrorKind, Offset, Order, Result, TenantId, TopicId, TopicInfo,
};

use crate::group::Group;
use crate::read::Trie;
use crate::retention::{Folding, Sizes};
use crate::signal::Signal;
use crate::stages::Hooks;

pub(crate) struct Topic {
    pub id: TopicId,
    pub tenant: TenantId,
    info: RefCell<Arc<TopicInfo>>,
    /// The offset of the next record to be appended.
    pub next: Cell<Offset>,
    /// Readers and groups see the records below this offset.
    visible: Cell<Offset>,
    /// The store has at least the records below this offset.
    pub stored: Cell<Offset>,
    /// The encoded bytes of the bodies of all records that it has had.
    pub bytes: Cell<u64>,
    pub sizes: Sizes,
    groups: RefCell<Vec<Weak<Group>>>,
    /// Counts the groups that were made or reset, and so may be owed more than before.
    pub rewinds: Cell<u64>,
    /// The reads that are in their history.
    pub histories: Cell<usize>,
    /// Appends wait, because the catalog is changing its order.
    pub held: Cell<bool>,
    pub deleted: Cell<bool>,
    /// Fires when records become visible, and when it is deleted.
    pub changed: Signal,
    pub followers: RefCell<Trie>,
    pub hooks: RefCell<Option<Rc<Hooks>>>,
    pub folding: RefCell<Option<Rc<Folding>>>,
}

impl Topic {
    pub fn new(tenant: TenantId, info: Arc<TopicInfo>) -> Self {
        Self {
            id: info.id,
            tenant,
            info: RefCell::new(info),
            next: Cell::default(),
            visible: Cell::default(),
            stored: Cell::default(),
            bytes: Cell::default(),
            sizes: Sizes::default(),
            groups: RefCell::default(),
            rewinds: Cell::default(),
            histories: Cell::default(),
            held: Cell::default(),
            deleted: Cell::default(),
            changed: Signal::default(),
            followers: RefCell::default(),
            hooks: RefCell::default(),
            folding: RefCell::default(),
        }
    }

    pub fn info(&self) -> std::cell::Ref<'_, Arc<TopicInfo>> {
        self.info.borrow()
    }

    pub fn set_info(&self, info: Arc<TopicInfo>) {
        self.info.replace(info);
    }

    /// Its groups, oldest first.
    pub fn groups(&self) -> Vec<Rc<Group>> {
        self.groups.borrow().iter().filter_map(Weak::upgrade).collect()
    }

    pub fn add_group(&self, group: &Rc<Group>) {
        self.groups.borrow_mut().push(Rc::downgrade(group));
        self.rewinds.set(self.rewinds.get() + 1);
    }

    pub fn remove_group(&self, group: &Group) {
        self.groups.borrow_mut().retain(|other| !std::ptr::eq(other.as_ptr(), group));
    }

    /// Takes in a record of `bytes` at `offset`. Any that a repair passes over count as much.
    pub fn count_record(&self, offset: Offset, bytes: u64) {
        let records = offset.next().0.saturating_sub(self.next.replace(offset.next()).0);
        self.bytes.set(self.bytes.get().saturating_add(bytes.saturating_mul(records.max(1))));
        if self.bytes.get() >= self.next_size_note() {
            self.note_size(offset.next(), self.bytes.get());
        }
    }

    pub fn is_total(&self) -> bool {
        self.info().settings.order == Order::Total
    }

    pub fn is_buffered(&self) -> bool {
        self.info().settings.durability == Durability::Buffered
    }

    pub fn needs_store(&self) -> bool {
        self.info().settings.durability == Durability::Store
    }

    pub fn visible(&self) -> Offset {
        self.visible.get()
    }

    /// Shows the records below `end` to readers and groups.
    pub fn reveal(&self, end: Offset) {
        if end > self.visible.get() {
            self.visible.set(end);
            self.changed.notify();
        }
    }

    /// Gives `result`, unless the topic has been deleted. Its index and records may then have
    /// gone while they were read, which would pass for damage or for an early end.
    pub fn unless_deleted<T>(&self, result: Result<T>) -> Result<T> {
        if !self.deleted.get() {
            return result;
        }
        let message = format!("the topic {:?} was deleted", self.info().name);
        Err(Error::new(ErrorKind::NotFound, message))
    }

    /// Waits until the record at `offset` is visible, or the topic is deleted.
    pub async fn until_visible(&self, offset: Offset) {
        self.changed.until(|| self.visible() > offset || self.deleted.get()).await;
    }
}
