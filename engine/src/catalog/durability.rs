//! A cluster's rule: a topic outlives the loss of a machine, unless its user accepts that it does not.
//!
//! A failover goes on without the lost disk and asks nobody, so that choice must be made before.

use std::sync::Arc;

use strandlog_model::{Durability, Error, Result, TenantId, Timestamp, TopicInfo, TopicSettings};

use super::{Catalog, Change, Wish};

fn breaks_the_rule(settings: &TopicSettings) -> bool {
    settings.durability != Durability::Store && !settings.accept_loss
}

impl Catalog {
    /// As [`Catalog::decide`], but a new topic's durability is `store` unless the wish names
    /// another, and a weaker one needs [`TopicSettings::accept_loss`].
    pub fn decide_in_cluster(
        &self,
        tenant: TenantId,
        name: &str,
        wish: &Wish,
        shards: u16,
        now: Timestamp,
    ) -> Result<Vec<Change>> {
        let check = |settings: &TopicSettings| match breaks_the_rule(settings) {
            true => Err(Error::bad_input(format!(
                "with the durability {}, the topic {name:?} loses its newest acknowledged records \
                 when a node fails; add --accept-loss, or use the durability store",
                settings.durability
            ))),
            false => Ok(()),
        };
        let changes = match wish {
            Wish::CreateTopic { settings } if self.topics.find(tenant, name).is_none() => {
                let level = settings.durability.unwrap_or(Durability::Store);
                let wish = Wish::CreateTopic { settings: settings.clone().durability(level) };
                self.decide(tenant, name, &wish, shards, now)?
            }
            _ => self.decide(tenant, name, wish, shards, now)?,
        };
        for change in &changes {
            if let Change::PutTopic { topic, .. } = change {
                check(&topic.settings)?;
            }
        }
        Ok(changes)
    }

    /// The changes that make a single server's catalog a cluster's: each topic that is below
    /// `store`, and does not accept loss, is raised to it.
    pub fn changes_for_cluster(&self) -> Vec<Change> {
        let weak = self.topics.all().filter(|(_, topic)| breaks_the_rule(&topic.settings));
        let raise = |(tenant, topic): (TenantId, Arc<TopicInfo>)| {
            let mut topic = TopicInfo::clone(&topic);
            topic.settings.durability = Durability::Store;
            Change::PutTopic { tenant, topic: Arc::new(topic) }
        };
        weak.map(raise).collect()
    }
}

#[cfg(test)]
mod tests {
    use strandlog_model::TopicChange;

    use super::*;

    const TENANT: TenantId = TenantId::DEFAULT;

    fn grant(catalog: &mut Catalog, name: &str, wish: Wish) -> Result<Durability> {
        let changes = catalog.decide_in_cluster(TENANT, name, &wish, 2, Timestamp(0))?;
        changes.iter().for_each(|change| catalog.apply(change));
        Ok(catalog.topics.get(TENANT, name)?.settings.durability)
    }

    #[test]
    fn a_level_below_store_needs_its_loss_accepted() {
        let catalog = &mut Catalog::default();
        let (create, set) =
            (|settings| Wish::CreateTopic { settings }, |settings| Wish::SetTopic { settings });
        let disk = || TopicChange::new().durability(Durability::Disk);
        assert_eq!(grant(catalog, "a", create(TopicChange::new())), Ok(Durability::Store));
        assert_eq!(grant(catalog, "b", create(disk().accept_loss(true))), Ok(Durability::Disk));
        // As its first use from another client does.
        assert_eq!(grant(catalog, "b", create(TopicChange::new())), Ok(Durability::Disk));
        let undone = TopicChange::new().accept_loss(false);
        for (name, wish) in [("c", create(disk())), ("a", set(disk())), ("b", set(undone))] {
            assert!(grant(catalog, name, wish).unwrap_err().message().contains("--accept-loss"));
        }
        assert_eq!(grant(catalog, "a", set(disk().accept_loss(true))), Ok(Durability::Disk));
    }

    #[test]
    fn a_single_servers_topics_are_raised_unless_they_accept_loss() {
        let catalog = &mut Catalog::default();
        for (name, accepts) in [("a", false), ("b", true)] {
            let wish = Wish::CreateTopic { settings: TopicChange::new().accept_loss(accepts) };
            let changes = catalog.decide(TENANT, name, &wish, 2, Timestamp(0)).unwrap();
            changes.iter().for_each(|change| catalog.apply(change));
        }
        catalog.changes_for_cluster().iter().for_each(|change| catalog.apply(change));
        let levels = catalog.topics.after(TENANT, "").map(|topic| topic.settings.durability);
        assert!(levels.eq([Durability::Store, Durability::Disk]));
        assert_eq!(catalog.changes_for_cluster(), []);
    }
}
