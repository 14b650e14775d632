//! What records ask for beyond being stored. Only those that ask the same share a batch.

use std::time::Duration;

use strandlog_model::wait::check_group_count;
use strandlog_model::{Result, Version, check_name};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Manner {
    /// The groups to wait for; `None` for the topic's commit group.
    pub groups: Option<Vec<String>>,
    pub timeout: Option<Duration>,
    /// It is no record, but a snapshot through this version.
    pub snapshot: Option<Version>,
}

impl Manner {
    pub fn check(&self) -> Result<()> {
        let groups = self.groups.as_deref().unwrap_or_default();
        check_group_count(groups.len())?;
        groups.iter().try_for_each(|name| check_name("group", name))
    }

    /// The groups as a frame names them.
    pub fn group_list(&self) -> Vec<u8> {
        self.groups.iter().flatten().flat_map(|name| name.bytes().chain(*b"/")).collect()
    }
}
