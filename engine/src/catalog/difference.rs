//! The changes from one state of the catalog to a later one, for a node that has missed those between.
//!
//! Removals come first, since a name may have gone to something new. Then comes each thing
//! after all that it can name.

use std::sync::Arc;

use strandlog_model::{GroupInfo, TenantId};

use super::{Catalog, Change, Names, SERVER, Versions};

/// The entries of `old` for which `new` has none that `goes_on` from them.
fn gone<T>(
    old: &Names<T>,
    new: &Names<T>,
    goes_on: impl Fn(&T, &T) -> bool,
) -> Vec<(TenantId, String)> {
    let is_gone = |&(tenant, name, was): &(TenantId, &str, &Arc<T>)| {
        new.find(tenant, name).is_none_or(|is| !goes_on(was, is))
    };
    old.named().filter(is_gone).map(|(tenant, name, _)| (tenant, name.to_owned())).collect()
}

/// The entries of `new` that `old` lacks, or has otherwise.
fn changed<T: PartialEq>(old: &Names<T>, new: &Names<T>) -> Vec<(TenantId, Arc<T>)> {
    let differs = new.named().filter(|&(tenant, name, is)| old.find(tenant, name) != Some(is));
    differs.map(|(tenant, _, is)| (tenant, is.clone())).collect()
}

/// A group whose topic was deleted has a new id, and is still the same to its consumers.
fn is_same_group(was: &GroupInfo, is: &GroupInfo) -> bool {
    was.created == is.created && was.pattern == is.pattern
}

fn is_same_schema(was: &Versions, is: &Versions) -> bool {
    was.first().map(|it| it.info.id) == is.first().map(|it| it.info.id)
}

impl Catalog {
    /// The changes that lead from this state to `newer`. They may be applied to live shards.
    pub fn changes_to(&self, newer: &Self) -> Vec<Change> {
        let mut changes = Vec::new();
        changes.extend((newer.last_id > self.last_id).then_some(Change::UsedIds(newer.last_id)));
        self.remove_for(newer, &mut changes);
        self.put_for(newer, &mut changes);
        let holds = newer.held.symmetric_difference(&self.held);
        changes.extend(holds.map(|&topic| Change::HoldTopic { topic, held: newer.is_held(topic) }));
        changes
    }

    fn remove_for(&self, newer: &Self, changes: &mut Vec<Change>) {
        let tokens = self.tokens.after(None, None);
        let tokens = tokens.filter(|&was| newer.tokens.find(was.info.id) != Some(was));
        changes.extend(tokens.map(|token| Change::DeleteToken { id: token.info.id }));
        for (tenant, name) in gone(&self.groups, &newer.groups, is_same_group) {
            changes.push(Change::DeleteGroup { tenant, name });
        }
        for (tenant, name) in gone(&self.topics, &newer.topics, |was, is| was.id == is.id) {
            changes.push(Change::DeleteTopic { tenant, name });
        }
        for (_, name) in gone(&self.tables, &newer.tables, |was, is| was.id == is.id) {
            changes.push(Change::DeleteTable { name });
        }
        let (old, new) = (&self.sources, &newer.sources);
        for (tenant, name) in gone(&old.schemas, &new.schemas, is_same_schema) {
            changes.push(Change::DeleteSchema { tenant, name });
        }
        for (tenant, name) in gone(&old.modules, &new.modules, |_, _| true) {
            changes.push(Change::DeleteModule { tenant, name });
        }
        let tenants = self.tenants.after("").filter(|was| newer.tenants.by_id(was.id).is_err());
        changes.extend(tenants.map(|was| Change::DeleteTenant { tenant: was.id }));
    }

    fn put_for(&self, newer: &Self, changes: &mut Vec<Change>) {
        for is in newer.tenants.after("") {
            if self.tenants.by_id(is.id).ok() != Some(is) {
                changes.push(Change::PutTenant { tenant: is.clone() });
            }
            let traffic = newer.tenants.traffic(is.id);
            if traffic != self.tenants.traffic(is.id) {
                changes.push(Change::PutTraffic { tenant: is.id, traffic });
            }
        }
        let tokens = newer.tokens.after(None, None);
        let tokens = tokens.filter(|&is| self.tokens.find(is.info.id) != Some(is));
        changes.extend(tokens.map(|token| Change::PutToken { token: token.clone() }));
        let (old, new) = (&self.sources, &newer.sources);
        for (tenant, name, is) in new.schemas.named() {
            let was = old.schemas.find(tenant, name).filter(|was| is_same_schema(was, is));
            let added = is.iter().skip(was.map_or(0, |was| was.len())).cloned();
            changes.extend(added.map(|schema| Change::PutSchema { tenant, schema }));
        }
        for (tenant, name, is) in new.modules.named() {
            // By its id, since its code may have megabytes.
            if old.modules.find(tenant, name).is_none_or(|was| was.info.id != is.info.id) {
                changes.push(Change::PutModule { tenant, module: is.clone() });
            }
        }
        for (tenant, topic) in changed(&self.topics, &newer.topics) {
            changes.push(Change::PutTopic { tenant, topic });
        }
        for (tenant, group) in changed(&self.groups, &newer.groups) {
            changes.push(Change::PutGroup { tenant, group });
        }
        for table in newer.tables_after("") {
            if self.tables.find(SERVER, &table.name).is_none_or(|was| was.id != table.id) {
                changes.push(Change::PutTable { table: table.clone() });
            }
        }
    }
}
