//! The directory or bucket that has a table's files, which go by their whole locations.

use std::path::{Component, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{Error as StoreError, ObjectStore, ObjectStoreExt, PutMode, RetryConfig};
use strandlog_model::{Error, Result};
use url::Url;
use uuid::Uuid;

use crate::{cannot, failed};

/// The largest file of metadata that is read.
pub(crate) const METADATA_BYTES: usize = 64 << 20;
const URL_BYTES: usize = 512;

pub(crate) struct Warehouse {
    store: Box<dyn ObjectStore>,
    /// The location of the store's top.
    top: String,
    /// Its own location, with no slash at the end.
    pub root: String,
}

impl Warehouse {
    /// It makes no request.
    pub fn open(text: &str, may_make: bool) -> Result<Self> {
        let bad = |why: &str| Error::bad_input(format!("--warehouse {why}"));
        let malformed =
            || bad(&format!("{text:?} is no absolute path, file:///PATH or s3://BUCKET/PREFIX"));
        if text.len() > URL_BYTES {
            return Err(bad(&format!("has more than {URL_BYTES} bytes")));
        }
        let url = Url::parse(text).ok();
        let has_user = |url: &Url| !url.username().is_empty() || url.password().is_some();
        // A slash in a secret makes it no URL, and the message for that would repeat the secret.
        let seems_to = !text.starts_with('/') && text.contains('@');
        if url.as_ref().map_or(seems_to, |url| has_user(url) || url.query().is_some()) {
            return Err(bad("takes no credentials or options; give them in the environment"));
        }
        let path = match url {
            _ if text.starts_with('/') => PathBuf::from(text),
            Some(url) if text.starts_with("file:///") && url.fragment().is_none() => {
                url.to_file_path().map_err(|()| malformed())?
            }
            Some(url) if text.starts_with("s3://") && url.port().is_none() => {
                let bucket = url.host_str().ok_or_else(malformed)?;
                return Self::on_s3(bucket, text.trim_end_matches('/'));
            }
            _ => return Err(malformed()),
        };
        let path: PathBuf = path.components().collect();
        if path.components().any(|part| part == Component::ParentDir) {
            return Err(bad("must have no `..`"));
        }
        let root = format!("file://{}", path.to_str().ok_or_else(malformed)?.trim_end_matches('/'));
        check_plain(&root)?;
        let ready =
            if may_make { std::fs::create_dir_all(&path) } else { path.metadata().map(drop) };
        ready.map_err(|error| Error::io(format_args!("use the warehouse {text}"), &error))?;
        let store = LocalFileSystem::new_with_prefix(path).map_err(cannot("use the warehouse"))?;
        Ok(Self { store: Box::new(store.with_fsync(true)), top: root.clone(), root })
    }

    fn on_s3(bucket: &str, root: &str) -> Result<Self> {
        check_plain(root)?;
        // The host tries again by itself, and shows the error meanwhile.
        let retry_timeout = Duration::from_secs(5);
        let retry = RetryConfig { max_retries: 3, retry_timeout, ..RetryConfig::default() };
        let s3 = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
        let is_plain = |key| s3.get_config_value(key).is_some_and(|it| it.starts_with("http://"));
        let is_plain =
            is_plain(&AmazonS3ConfigKey::S3Endpoint) || is_plain(&AmazonS3ConfigKey::Endpoint);
        let store = s3.with_allow_http(is_plain).build().map_err(cannot("use the warehouse"))?;
        Ok(Self { store: Box::new(store), top: format!("s3://{bucket}"), root: root.to_owned() })
    }

    /// Checks that a table at `location` could be written, and if need be that racing puts have one winner.
    pub async fn probe(&self, location: &str, must_fence: bool) -> Result<()> {
        // Some stores take only the names that Iceberg gives.
        let file = format!("{location}/metadata/{}.avro", Uuid::from_u64_pair(0, random()?));
        self.put(&file, Bytes::from_static(b"probe")).await?;
        let is_replaced = must_fence && self.put_new(&file, Bytes::from_static(b"probe")).await?;
        self.delete(&file).await?;
        if is_replaced {
            return Err(failed("the warehouse ignores conditional puts, so it needs a --catalog"));
        }
        Ok(())
    }

    /// Whether `location` is within it.
    pub fn has(&self, location: &str) -> bool {
        self.path(location).is_ok()
    }

    fn path(&self, location: &str) -> Result<Path> {
        // Writers spell local files in three ways.
        let bare =
            |it: &'_ str| it.strip_prefix("file:").unwrap_or(it).trim_start_matches('/').to_owned();
        let within = |folder: &str| {
            let (location, folder) = (bare(location), bare(folder));
            let rest = location.strip_prefix(&folder)?;
            Path::parse(rest).ok().filter(|_| rest.starts_with('/') || folder.is_empty())
        };
        let path = within(&self.root).and_then(|_| within(&self.top));
        path.ok_or_else(|| failed(format!("{location} is outside the warehouse {}", self.root)))
    }

    pub async fn get(&self, location: &str) -> Result<Option<Bytes>> {
        let object = match self.store.get(&self.path(location)?).await {
            Err(StoreError::NotFound { .. }) => return Ok(None),
            found => found.map_err(refusal("read", location))?,
        };
        if object.meta.size > METADATA_BYTES as u64 {
            return Err(failed(format!("{location} has more than {METADATA_BYTES} bytes")));
        }
        object.bytes().await.map(Some).map_err(refusal("read", location))
    }

    pub async fn read(&self, location: &str) -> Result<Bytes> {
        self.get(location).await?.ok_or_else(|| failed(format!("{location} is missing")))
    }

    pub async fn exists(&self, location: &str) -> Result<bool> {
        match self.store.head(&self.path(location)?).await {
            Err(StoreError::NotFound { .. }) => Ok(false),
            found => found.map(|_| true).map_err(refusal("read", location)),
        }
    }

    pub async fn put(&self, location: &str, bytes: Bytes) -> Result<()> {
        let done = self.store.put(&self.path(location)?, bytes.into()).await;
        done.map(drop).map_err(refusal("write", location))
    }

    /// Gives `false` if the file was there, perhaps from an earlier try of this same put.
    pub async fn put_new(&self, location: &str, bytes: Bytes) -> Result<bool> {
        let path = self.path(location)?;
        let put = || self.store.put_opts(&path, bytes.clone().into(), PutMode::Create.into());
        match twice(put).await {
            Err(StoreError::AlreadyExists { .. }) => Ok(false),
            done => done.map(|_| true).map_err(refusal("write", location)),
        }
    }

    pub async fn delete(&self, location: &str) -> Result<()> {
        let path = self.path(location)?;
        match twice(|| self.store.delete(&path)).await {
            Err(StoreError::NotFound { .. }) => Ok(()),
            done => done.map_err(refusal("delete", location)),
        }
    }

    /// What `pick` makes of the names of the files in `folder`.
    pub async fn list<T>(&self, folder: &str, pick: impl Fn(&str) -> Option<T>) -> Result<Vec<T>> {
        let (mut files, mut picked) = (self.store.list(Some(&self.path(folder)?)), Vec::new());
        while let Some(file) = files.try_next().await.map_err(refusal("list", folder))? {
            picked.extend(file.location.filename().and_then(&pick));
        }
        Ok(picked)
    }
}

/// Sends a request once more if no answer came. A store may close a connection that has just been
/// reused, as MinIO does after a refused put, and the client repeats only what it knows to be safe.
async fn twice<T, F: Future<Output = Result<T, StoreError>>>(
    request: impl Fn() -> F,
) -> Result<T, StoreError> {
    match request().await {
        Err(StoreError::Generic { .. }) => request().await,
        answer => answer,
    }
}

/// Readers differ on what these mean in a location.
fn check_plain(root: &str) -> Result<()> {
    match root.chars().find(|&c| "?#%".contains(c) || c.is_control()) {
        Some(odd) => Err(Error::bad_input(format!("--warehouse must have no {odd:?}"))),
        None => Ok(()),
    }
}

fn refusal(verb: &str, location: &str) -> impl FnOnce(StoreError) -> Error {
    move |error| {
        // A listing's errors have no kinds.
        let has = |sign| error.to_string().contains(sign);
        let advice = match () {
            () if has("NoSuchBucket") => " (the bucket does not exist)",
            () if has("403 Forbidden") => " (access is denied; check the server's AWS_ variables)",
            () => "",
        };
        cannot(format_args!("{verb} {location}{advice}"))(error)
    }
}

pub(crate) fn random() -> Result<u64> {
    getrandom::u64().map_err(|error| failed(format!("cannot draw a random number: {error}")))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_request_on_a_closed_connection_is_sent_once_more() {
        for (failures, succeeds, expected) in [(0, true, 1), (1, true, 2), (9, false, 2)] {
            let tries = Cell::new(0);
            let request = || async {
                let closed = StoreError::Generic { store: "S3", source: "reset by peer".into() };
                if tries.replace(tries.get() + 1) < failures { Err(closed) } else { Ok(()) }
            };
            let outcome = twice(request).now_or_never().unwrap();
            assert_eq!((outcome.is_ok(), tries.get()), (succeeds, expected));
        }
    }
}
