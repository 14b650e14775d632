//! The data directory: its lock, its identity, and the shards' directories in it.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use strandlog_engine::catalog::Catalog;
use strandlog_model::codec::{Coding, Scheme};
use strandlog_model::file::{Header, Kind};
use strandlog_model::{Error, ErrorKind, Result, limits};

use crate::catalog::{self, CatalogLog};
use crate::formats;
use crate::store::ENROLMENT;
use crate::twin::{self, Twin};

pub(crate) const IDENTITY: &str = "identity";

/// What is fixed when a directory is made.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Identity {
    /// Random, so that clients and cursors can tell two directories apart.
    pub name: String,
    pub shards: u16,
}

impl Identity {
    pub fn decode(file: &[u8]) -> Result<Self> {
        let identity =
            serde_json::from_slice::<Self>(&Header::unwrap(&Coding::PLAIN, file, Kind::Identity)?)
                .ok();
        identity
            .filter(|identity| (1..=limits::SHARDS).contains(&identity.shards.into()))
            .ok_or_else(|| Error::damaged("its contents are malformed"))
    }
}

/// A data directory that no other server has.
pub(crate) struct Directory {
    path: PathBuf,
    pub coding: Coding,
    /// How each of its files was stored when it was locked.
    pub schemes: Vec<(PathBuf, Scheme)>,
    /// The directory itself carries the lock, so there is no lock file to delete by mistake.
    _lock: File,
}

/// Words the failure to `verb` the file at `path`.
pub(crate) fn failed<'a>(verb: &'a str, path: &'a Path) -> impl Fn(io::Error) -> Error + 'a {
    move |error| Error::io(format_args!("{verb} {}", path.display()), &error)
}

/// What a shard's directory is called, and its folder in the store.
pub(crate) fn shard_name(shard: u16) -> String {
    format!("shard-{shard:04}")
}

pub(crate) fn random() -> Result<u64> {
    getrandom::u64()
        .map_err(|error| Error::new(ErrorKind::Failed, format!("cannot get random bits: {error}")))
}

/// Puts `bytes` in the place of the file at `path`: durably, and all or nothing.
pub(crate) fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    write_next(path, bytes).and_then(|_| install(path))
}

/// The first half of [`replace`], which leaves the file at `path` alone.
pub(crate) fn write_next(path: &Path, bytes: &[u8]) -> Result<File> {
    let next = path.with_extension("next");
    let written = File::create(&next)
        .and_then(|mut file| file.write_all(bytes).and_then(|()| file.sync_all()).map(|()| file));
    written.inspect_err(|_| _ = fs::remove_file(&next)).map_err(failed("write", path))
}

/// The second half. After an error, either file may be the one in place.
pub(crate) fn install(path: &Path) -> Result<()> {
    let renamed = fs::rename(path.with_extension("next"), path);
    renamed.and_then(|()| sync_parent(path)).map_err(failed("write", path))
}

fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(path.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new(".")))?
        .sync_all()
}

/// Fails unless a server has made `path`.
pub(crate) fn check_is_data(path: &Path) -> Result<()> {
    let has = |name: &str| path.join(name).exists() || twin::path_of(&path.join(name)).exists();
    if [IDENTITY, catalog::NAME, ENROLMENT].into_iter().any(has) || path.join("shard-0000").exists()
    {
        return Ok(());
    }
    let path = path.display();
    Err(Error::bad_input(format!("{path} is no data directory of Strandlog; name one with --data")))
}

impl Directory {
    pub fn lock(path: &Path, coding: Coding) -> Result<Self> {
        let unusable = |error: io::Error| {
            let message = format!(
                "cannot use {} for data: {error}; pick another directory with --data",
                path.display()
            );
            Error::new(ErrorKind::Failed, message)
        };
        let missing: Vec<_> =
            path.ancestors().take_while(|path| *path != Path::new("") && !path.exists()).collect();
        fs::create_dir_all(path)
            .and_then(|()| missing.into_iter().try_for_each(sync_parent))
            .map_err(unusable)?;
        let locked = Self::try_lock(path).map_err(unusable)?.ok_or_else(|| {
            let path = path.display();
            let message =
                format!("another server is using {path}; stop it, or give this one another --data");
            Error::new(ErrorKind::Failed, message)
        })?;
        let schemes = formats::schemes(path)?;
        formats::check_keys(&schemes, &coding).map(|()| Self { coding, schemes, ..locked })
    }

    /// Like [`Directory::lock`], for one that a server has made and no longer uses. It checks no key.
    pub fn lock_stopped(path: &Path) -> Result<Self> {
        check_is_data(path)?;
        let locked = Self::try_lock(path).map_err(failed("lock", path))?.ok_or_else(|| {
            let message = format!(
                "a server is running on {}, or another verify is; stop it first",
                path.display()
            );
            Error::new(ErrorKind::Failed, message)
        })?;
        Ok(Self { schemes: formats::schemes(path)?, ..locked })
    }

    /// `None` if another process has the lock.
    fn try_lock(path: &Path) -> io::Result<Option<Self>> {
        let lock = File::open(path)?;
        match crate::patiently(
            || lock.try_lock(),
            |error| matches!(error, TryLockError::WouldBlock),
        ) {
            Ok(()) => Ok(Some(Self {
                path: path.to_owned(),
                coding: crate::coding::NONE,
                schemes: Vec::new(),
                _lock: lock,
            })),
            Err(TryLockError::Error(error)) => Err(error),
            Err(TryLockError::WouldBlock) => Ok(None),
        }
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub fn shard(&self, shard: u16) -> PathBuf {
        self.file(&shard_name(shard))
    }

    /// How many shards there are, to judge by their directories.
    pub fn present_shards(&self) -> u16 {
        (0..limits::SHARDS as u16)
            .rfind(|&shard| self.shard(shard).is_dir())
            .map_or(0, |last| last + 1)
    }

    /// The shards that have a directory. On a cluster's node that is not all of them.
    pub fn local_shards(&self) -> impl Iterator<Item = u16> {
        (0..limits::SHARDS as u16).filter(|&shard| self.shard(shard).is_dir())
    }

    pub fn make_shard(&self, shard: u16) -> Result<()> {
        let path = self.shard(shard);
        fs::create_dir_all(&path).and_then(|()| sync_parent(&path)).map_err(failed("make", &path))
    }

    /// Reads the identity, after making the directory with `new_shards` if it has none.
    pub fn identity(&self, new_shards: u16) -> Result<Identity> {
        let path = self.file(IDENTITY);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let identity = Identity { name: format!("{:016x}", random()?), shards: new_shards };
                return self.make(&identity, &Catalog::default()).map(|()| identity);
            }
            read => read.map_err(failed("read", &path))?,
        };
        let identity = Identity::decode(&bytes).map_err(|error| error.at(path.display()))?;
        Twin::of(&path, &bytes);
        Ok(identity)
    }

    /// The identity comes last, so a crash leaves a directory that is simply made again.
    pub fn make(&self, identity: &Identity, catalog: &Catalog) -> Result<()> {
        let path = self.file(IDENTITY);
        if !self.is_empty() {
            return Err(Error::damaged(format!(
                "{} is missing, though the directory has data",
                path.display()
            )));
        }
        for shard in (0..identity.shards).map(|shard| self.shard(shard)) {
            fs::create_dir_all(&shard).map_err(failed("make", &shard))?;
        }
        CatalogLog::create(self, catalog)?;
        let json = serde_json::to_vec(identity).expect("a string and a number are JSON");
        let bytes = Header::plain(Kind::Identity, random()?).wrap(&Coding::PLAIN, &json);
        replace(&path, &bytes)?;
        Twin::of(&path, &bytes);
        Ok(())
    }

    /// Whether no server has finished making it.
    pub fn is_empty(&self) -> bool {
        let path = self.file(IDENTITY);
        let has_records = fs::read_dir(self.shard(0)).is_ok_and(|mut files| files.next().is_some());
        !(has_records || path.exists() || twin::path_of(&path).exists())
    }

    /// The directory of each shard. One that is missing would look like a shard with no records.
    pub fn shards(&self, shards: u16) -> Result<Vec<PathBuf>> {
        let check = |path: PathBuf| match path.is_dir() {
            true => Ok(path),
            false => Err(Error::damaged(format!("{} is missing", path.display()))),
        };
        (0..shards).map(|shard| check(self.shard(shard))).collect()
    }
}

/// Every shard has a segment before the catalog first changes. One without would pass for a new one.
pub(crate) fn check_in_use(shards: &[PathBuf]) -> Result<()> {
    let is_state = |file: fs::DirEntry| {
        file.file_name() == "checkpoint" || file.path().extension().is_some_and(|it| it == "log")
    };
    let is_empty =
        |path: &&PathBuf| fs::read_dir(path).is_ok_and(|files| !files.flatten().any(is_state));
    let empty = shards.iter().find(is_empty);
    empty.map_or(Ok(()), |path| {
        Err(Error::damaged(format!("the files of {} are missing", path.display())))
    })
}
