//! An object store that lasts for one run: a new folder of the user's, or an S3 endpoint of its own.

mod endpoint;
mod http;
mod log;
mod objects;

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use futures_lite::future::block_on;
use strandlog_model::Result;
use strandlog_tier::{Bucket, Store as _};

use crate::machine::Cores;
use endpoint::{BUCKET, Endpoint};
use objects::Objects;

/// What its own endpoint takes over each request, beyond moving the bytes.
const DELAY: Duration = Duration::from_millis(20);

/// How a store is reached.
#[derive(Clone)]
pub struct Site {
    url: String,
    /// All of its settings, unless they are those of the environment.
    variables: Option<Vec<(&'static str, String)>>,
}

impl Site {
    /// Has the server that `command` starts use it.
    pub fn give_to(&self, command: &mut Command) {
        command.arg(format!("--store={}", self.url));
        let Some(variables) = &self.variables else { return };
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"AWS_") {
                command.env_remove(name);
            }
        }
        command.envs(variables.iter().cloned());
    }

    fn of(endpoint: &Endpoint) -> Self {
        let address = format!("http://{}", endpoint.address());
        let variables = vec![
            ("AWS_ENDPOINT_URL_S3", address.clone()),
            ("AWS_ACCESS_KEY_ID", "bench".into()),
            ("AWS_SECRET_ACCESS_KEY", "bench".into()),
            ("AWS_REGION", "us-east-1".into()),
            // A proxy that is named and never used keeps the environment's from taking the requests.
            ("AWS_PROXY_URL", address),
            ("AWS_PROXY_EXCLUDES", endpoint.address().ip().to_string()),
        ];
        Self { url: format!("s3://{BUCKET}/run"), variables: Some(variables) }
    }

    fn open(&self) -> Result<Bucket> {
        match &self.variables {
            Some(variables) => Bucket::open_s3(&self.url, variables),
            None => Bucket::open(&self.url),
        }
    }
}

/// An empty store. Dropping it removes all that has been put there, so drop its server first.
pub struct Store {
    /// How a server reaches it.
    pub site: Site,
    /// A client like the server's, whose thread is on the server's core.
    pub bucket: Bucket,
    endpoint: Option<Endpoint>,
}

impl Store {
    /// Starts an endpoint on this thread's core. It keeps its objects under `dir`, or else in memory.
    pub fn own(dir: Option<&Path>, cores: Cores) -> Result<Self> {
        let endpoint = Endpoint::start(Objects::new(dir)?, DELAY)?;
        let site = Site::of(&endpoint);
        Ok(Self { bucket: cores.on_server(|| site.open())?, site, endpoint: Some(endpoint) })
    }

    /// Takes a new folder of the store at `url`.
    pub fn within(url: &str, cores: Cores) -> Result<Self> {
        let slash = if url.ends_with('/') { "" } else { "/" };
        let url = format!("{url}{slash}strandlog-bench-{:016x}", fastrand::u64(..));
        let site = Site { url, variables: None };
        let bucket = cores.on_server(|| site.open())?;
        // A store that cannot be used fails here, while there is nothing to remove from it.
        block_on(bucket.inventory())?;
        Ok(Self { bucket, site, endpoint: None })
    }

    /// The bytes of all its objects.
    pub async fn bytes(&self) -> Result<u64> {
        Ok(self.bucket.inventory().await?.iter().map(|(_, bytes)| bytes).sum())
    }

    async fn empty(&self) -> Result<()> {
        let objects = self.bucket.inventory().await?;
        self.bucket.delete(objects.into_iter().map(|(name, _)| name).collect()).await
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        // The client has a thread of its own, so blocking here cannot stall it.
        if self.endpoint.is_none()
            && let Err(error) = block_on(self.empty())
        {
            eprintln!("warning: objects may be left under {}: {error}", self.site.url);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use futures_util::TryStreamExt;

    use super::*;

    #[tokio::test]
    async fn its_own_endpoint_keeps_the_promises_of_a_store_and_takes_its_time() {
        for dir in [None, Some(std::env::temp_dir())] {
            let store = Store::own(dir.as_deref(), Cores::pick().unwrap()).unwrap();
            let (bucket, start) = (&store.bucket, Instant::now());
            assert_eq!(bucket.create("a/1", b"first".to_vec()).await, Ok(true));
            assert!(start.elapsed() >= DELAY);
            assert_eq!(bucket.create("a/1", b"second".to_vec()).await, Ok(false));
            let large: Vec<u8> =
                std::iter::repeat_with(|| fastrand::u8(..)).take(300_000).collect();
            for name in ["a/2", "ab/3"] {
                bucket.put(name, large.clone()).await.unwrap();
            }
            assert_eq!(bucket.get("a/1").await, Ok(Some(b"first".to_vec())));
            assert!(bucket.get("a/2").await == Ok(Some(large)));
            assert_eq!(bucket.list("a").try_concat().await.unwrap(), ["1", "2"]);

            bucket.delete(vec!["a/1".into(), "ab/3".into(), "a/9".into()]).await.unwrap();
            assert_eq!(bucket.get("a/1").await, Ok(None));
            let stored = bucket.download("a/2").await.unwrap();
            assert_eq!(bucket.inventory().await, Ok(vec![("a/2".to_owned(), stored)]));
        }
    }
}
