//! The directories of shards that come and go.
//!
//! One is renamed before its files are removed, so that no crash leaves half of a shard.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use strandlog_model::{Error, Result, ShardId};

use crate::mail::Post;

/// How long another node has had a shard before what an abandoned one has left here goes. Until
/// that node has opened it, only this disk may have the tail of a weaker topic.
const KEEP: Duration = Duration::from_secs(10);

/// What the thread that removes directories is told.
pub(crate) enum Sweep {
    Now,
    Last,
}

fn sync_parent(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    File::open(path.parent().unwrap_or(&path))?.sync_all()
}

fn bin(path: &Path) -> PathBuf {
    path.with_added_extension("gone")
}

pub(super) async fn make(path: &Path) -> Result<()> {
    let own = path.to_owned();
    let make = move || std::fs::create_dir_all(&own).and_then(|()| sync_parent(&own));
    let made = glommio::executor().spawn_blocking(make).await;
    made.map_err(|error| Error::io(format_args!("make {}", path.display()), &error))
}

/// Has the directory of `shard` removed. Nobody may be using it. If this fails, a sweep finds it.
pub(super) fn discard(post: &Post, shard: ShardId) {
    let path = post.directory(shard);
    if std::fs::rename(path, bin(path)).is_ok() {
        post.sweep(Sweep::Now);
    }
}

/// Removes what has been discarded, and what other nodes have made worthless.
pub(crate) fn keep_sweeping(post: &Post, calls: &Receiver<Sweep>) {
    let (mut strays, mut is_last) = (BTreeMap::new(), false);
    loop {
        post.settings.shards.iter().for_each(|path| remove(&bin(path)));
        if is_last {
            return;
        }
        let found = find_strays(post).into_iter();
        strays =
            found.map(|it| (it, strays.get(&it).copied().unwrap_or_else(Instant::now))).collect();
        for (&shard, _) in strays.iter().filter(|(_, since)| since.elapsed() >= KEEP) {
            post.places.with(shard, |place| place.is_none().then(|| discard(post, shard)));
        }
        is_last = matches!(
            calls.recv_timeout(KEEP / 4),
            Ok(Sweep::Last) | Err(RecvTimeoutError::Disconnected)
        );
    }
}

/// The shards that have a directory here, and that another node has.
fn find_strays(post: &Post) -> Vec<ShardId> {
    let Some(cluster) = post.cluster.as_ref().filter(|it| it.check_lease().is_ok()) else {
        return Vec::new();
    };
    let status = cluster.status();
    let others = status.nodes.iter().filter(|node| node.address != status.node);
    let theirs = others.flat_map(|node| node.shards.iter().copied());
    let is_sound =
        |it: &ShardId| status.nodes.iter().all(|node| !node.failures.contains_key(&it.0));
    theirs
        .filter(|it| it.0 < post.shards() && is_sound(it) && post.directory(*it).exists())
        .collect()
}

fn remove(bin: &Path) {
    if bin.exists()
        && let Err(error) = sync_parent(bin).and_then(|()| std::fs::remove_dir_all(bin))
    {
        tracing::warn!("cannot remove {}: {error}", bin.display());
    }
}
