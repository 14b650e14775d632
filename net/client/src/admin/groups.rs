//! Creating, changing, inspecting and repairing groups.

use strandlog_model::report::{GroupStatus, KeyStatus};
use strandlog_model::{
    GroupChange, GroupInfo, GroupSettings, Key, Pattern, Result, Start, Version,
};
use strandlog_wire::call::Request;

use super::{checked, checked_start};
use crate::Client;

impl Client {
    /// Creates a durable subscription to `pattern`, whose topic need not exist yet.
    ///
    /// If the group exists, it must have the same pattern and settings.
    pub async fn create_group(
        &self,
        name: &str,
        pattern: impl AsRef<str>,
        settings: GroupChange,
    ) -> Result<GroupInfo> {
        let (name, pattern) = (checked("group", name)?, Pattern::new(pattern.as_ref())?);
        GroupSettings::default().with(&settings)?;
        self.ask_catalog(Request::CreateGroup { name, pattern, settings }).await
    }

    /// Changes the settings that are named, and keeps the acks.
    pub async fn set_group(&self, name: &str, settings: GroupChange) -> Result<GroupInfo> {
        GroupSettings::default().with(&settings)?;
        self.ask_catalog(Request::SetGroup { name: checked("group", name)?, settings }).await
    }

    /// A group's pattern and settings, or `NotFound`.
    pub async fn group(&self, name: &str) -> Result<GroupInfo> {
        self.ask_catalog(Request::GetGroup { name: checked("group", name)? }).await
    }

    /// All groups, sorted by name.
    pub async fn groups(&self) -> Result<Vec<GroupInfo>> {
        self.list(|after| Request::ListGroups { after }, |group: &GroupInfo| &group.name).await
    }

    /// The next 500 groups whose names sort after `after`, or fewer if they are the last.
    pub async fn groups_after(&self, after: &str) -> Result<Vec<GroupInfo>> {
        self.ask_catalog(Request::ListGroups { after: checked_start("group", after)? }).await
    }

    /// How far a group has come.
    pub async fn group_status(&self, name: &str) -> Result<GroupStatus> {
        self.add_up(Request::GroupStatus { name: checked("group", name)? }, GroupStatus::add).await
    }

    /// Deletes a group. Its consumers fail with `NotFound`.
    pub async fn delete_group(&self, name: &str) -> Result<()> {
        self.ask_catalog(Request::DeleteGroup { name: checked("group", name)? }).await
    }

    /// Why `key` is or is not flowing in `group`. Asking changes nothing.
    pub async fn why(&self, group: &str, key: impl AsRef<str>) -> Result<KeyStatus> {
        let (name, key) = (checked("group", group)?, Key::new(key.as_ref())?);
        self.hub().call(self.shard_of(&key).await?, Request::WhyKey { name, key }).await
    }

    /// Makes the waiting and blocked keys of `pattern` ready now, and gives their number.
    pub async fn retry(&self, group: &str, pattern: impl AsRef<str>) -> Result<u64> {
        let (name, pattern) = (checked("group", group)?, Pattern::new(pattern.as_ref())?);
        let add = |sum: &mut u64, part: &u64| *sum = sum.saturating_add(*part);
        self.add_up(Request::RetryKeys { name, pattern }, add).await
    }

    /// Gives up the first record of `key` that `group` is owed, and gives its version.
    ///
    /// If `version` is given and that record has another, it fails with `Conflict`.
    pub async fn skip(
        &self,
        group: &str,
        key: impl AsRef<str>,
        version: Option<Version>,
    ) -> Result<Version> {
        let (name, key) = (checked("group", group)?, Key::new(key.as_ref())?);
        let shard = self.shard_of(&key).await?;
        self.hub().call(shard, Request::SkipRecord { name, key, version }).await
    }

    /// Has `group` start over at `from`, for all of its keys or those of `pattern`.
    ///
    /// Each shard does so by itself. After an error, call it again.
    pub async fn reset_group(&self, group: &str, pattern: Option<&str>, from: Start) -> Result<()> {
        let (name, pattern) = (checked("group", group)?, pattern.map(Pattern::new).transpose()?);
        self.hub().call_each::<()>(Request::ResetGroup { name, pattern, from }).await.map(drop)
    }
}
