//! The codec that a server's files and objects pass through, and which keys those still need.

use std::collections::BTreeMap;
use std::path::Path;

use futures_lite::future::block_on;
use strandlog_model::codec::{Coding, KeyId, Scheme};
use strandlog_model::{Error, Result};
use strandlog_tier::Bucket;

use crate::store::{Enrolment, Tie};
use crate::{Config, directory, formats};

/// What a server without a codec has.
pub(crate) const NONE: Coding =
    if cfg!(feature = "encryption") { Coding::PLAIN } else { Coding::WITHOUT_ENCRYPTION };

impl Config {
    /// Has the server rewrite all that is plain or under a former key. Set any codec first.
    pub fn recode(&mut self) {
        self.codec = self.codec.clone().recoding();
    }

    /// Its codec, and the keys of its key file. That may be a pipe, so call this once.
    pub(crate) fn coding(&self) -> Result<(Coding, Option<Keys>)> {
        let (recodes, mut keys) = (self.codec.recodes(), None);
        let coding = match (&self.key_file, self.codec.is_plain()) {
            (Some(_), false) => {
                return Err(Error::bad_input("a server has a key file or a codec, and not both"));
            }
            (Some(path), true) => {
                let coding = keys.insert(Keys::read(path)?).coding();
                warn_of_exposure(path, &self.data);
                tracing::info!(key = %coding.scheme().key, "encrypting all that is written");
                coding
            }
            (None, false) => self.codec.clone(),
            (None, true) if recodes => return Err(Error::bad_input("--recode needs --key-file")),
            (None, true) => NONE,
        };
        Ok((if recodes { coding.recoding() } else { coding }, keys))
    }
}

fn warn_of_exposure(key_file: &Path, data: &Path) {
    use std::os::unix::fs::MetadataExt;
    let path = key_file.display();
    if key_file.metadata().is_ok_and(|it| it.is_file() && it.mode() & 0o004 != 0) {
        tracing::warn!("the mode of the key file {path} lets every user read it");
    }
    if let (Ok(key_file), Ok(data)) = (key_file.canonicalize(), data.canonicalize())
        && key_file.starts_with(data)
    {
        tracing::warn!(
            "the key file {path} is in the data directory, so a copy of that has it too"
        );
    }
}

#[cfg(feature = "encryption")]
mod keys {
    use strandlog_encryption::{Encryption, key_file};

    use super::*;

    /// The keys of a key file.
    pub(crate) struct Keys(Encryption);

    impl Keys {
        pub fn read(path: &Path) -> Result<Self> {
            key_file::read(path).map(Self)
        }

        /// Encryption under the last of them.
        pub fn coding(&self) -> Coding {
            Coding::new(self.0.clone())
        }

        /// Encryption under `scheme`, if that is one of them.
        #[cfg(feature = "cluster")]
        pub fn under(&self, scheme: Scheme) -> Option<Coding> {
            self.0.writing_under(scheme.key).map(Coding::new).filter(|it| it.scheme() == scheme)
        }
    }

    /// Encryption under the keys in the file at `path`.
    pub fn from_key_file(path: &Path) -> Result<Coding> {
        key_file::read(path).map(Coding::new)
    }

    /// The ids of those keys, the present one last.
    pub fn keys_in(path: &Path) -> Result<Vec<KeyId>> {
        use strandlog_model::codec::Codec;
        let keys = key_file::read(path)?;
        Ok(keys.ids().filter(|&id| id != keys.key()).chain([keys.key()]).collect())
    }

    /// Adds a new key to the file at `path`, or makes that. Gives its id, and the number of keys.
    pub fn add_key(path: &Path) -> Result<(KeyId, usize)> {
        key_file::add_key(path)
    }
}

#[cfg(not(feature = "encryption"))]
mod keys {
    use super::*;

    fn lacking<T>() -> Result<T> {
        Err(Error::bad_input(
            "this build lacks encryption, so it has no use for keys; \
             use one with the feature `encryption`",
        ))
    }

    /// This build has none.
    pub(crate) enum Keys {}

    impl Keys {
        pub fn read(_: &Path) -> Result<Self> {
            lacking()
        }

        pub fn coding(&self) -> Coding {
            match *self {}
        }

        #[cfg(feature = "cluster")]
        pub fn under(&self, _: Scheme) -> Option<Coding> {
            match *self {}
        }
    }

    /// Fails, since this build lacks encryption.
    pub fn from_key_file(_: &Path) -> Result<Coding> {
        lacking()
    }

    /// Fails, since this build lacks encryption.
    pub fn keys_in(_: &Path) -> Result<Vec<KeyId>> {
        lacking()
    }

    /// Fails, since this build lacks encryption.
    pub fn add_key(_: &Path) -> Result<(KeyId, usize)> {
        lacking()
    }
}

pub(crate) use self::keys::Keys;
pub use self::keys::{add_key, from_key_file, keys_in};

/// What is stored under one scheme.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The files of the data directory.
    pub files: u64,
    /// The objects of the store. One counts for its own key, and for that of the file it holds.
    pub objects: u64,
    /// The bytes of both.
    pub bytes: u64,
    /// The name of one of them.
    pub example: String,
}

/// What the directory `data` and a store have under each scheme, going by their headers.
/// What has a damaged header is under `None`.
///
/// The store is the one at `url`, or else the directory's. It needs no key, and a server may be running.
pub fn usage(data: Option<&Path>, url: Option<&str>) -> Result<BTreeMap<Option<Scheme>, Usage>> {
    let mut usage = BTreeMap::<_, Usage>::new();
    let mut count = |scheme, (files, objects), bytes, example: &dyn Fn() -> String| {
        let all =
            usage.entry(scheme).or_insert_with(|| Usage { example: example(), ..Usage::default() });
        (all.files, all.objects) = (all.files + files, all.objects + objects);
        all.bytes += bytes;
    };
    let mut url = url.map(str::to_owned);
    if let Some(data) = data {
        directory::check_is_data(data)?;
        for (path, scheme) in formats::headers(data)? {
            let bytes = path.metadata().map_or(0, |facts| facts.len());
            count(scheme, (1, 0), bytes, &|| path.display().to_string());
        }
        url = url.or(Enrolment::read_in(data)?.map(|enrolment| enrolment.url));
        url = url.or(Tie::read_in(data)?.map(|tie| tie.url));
    }
    if let Some(url) = url {
        let bucket = Bucket::open(&url)?;
        for holding in block_on(bucket.holdings())? {
            let name = || strandlog_tier::Store::describe(&bucket, &holding.name);
            let schemes = holding.schemes.iter().copied().map(Some);
            (schemes.chain(holding.is_unreadable.then_some(None)))
                .for_each(|it| count(it, (0, holding.objects), holding.bytes, &name));
        }
    }
    Ok(usage)
}
