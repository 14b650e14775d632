//! Checking and mending a whole data directory: its own small files here, and each shard's by the engine.

mod enrolled;
mod locked;

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Instant;

use futures_lite::future::block_on;
use strandlog_engine::catalog::Catalog;
use strandlog_engine::verify::{self, Finding, Remedy, Report};
use strandlog_engine::{Budget, Options};
use strandlog_model::codec::Coding;
use strandlog_model::{Error, ErrorKind, Result, ShardId};

use crate::blocking::{BlockingDisk, BlockingRuntime};
use crate::catalog::{self, Revision};
use crate::directory::{self, Directory, IDENTITY, Identity, failed};
use crate::store::{self, Enrolment, Tie, Visit};
use crate::{formats, twin};

/// A stopped server's data directory, which no server can use while this exists.
pub struct Inspection {
    directory: Directory,
    budget: Budget,
    /// Where its store is now, if that has moved.
    store: Option<String>,
    /// What the last check found, if there was one.
    plan: Option<Plan>,
}

#[derive(Default)]
struct Plan {
    /// Each bad copy of a small file, and the good one.
    copies: Vec<(PathBuf, PathBuf)>,
    /// What a cluster's node can do without, in the order in which it may go.
    dispensable: Vec<PathBuf>,
    shards: u16,
    damaged_shards: Vec<ShardId>,
    catalog: Catalog,
    store: Option<Visit>,
    hopeless: Option<Finding>,
}

/// A small file's contents, or what is wrong with it.
type Read<T> = Result<T, Finding>;

fn finding(path: &Path, fault: impl Into<String>) -> Finding {
    Finding::new(path.display().to_string(), fault, Remedy::Derive)
}

fn read<T>(path: &Path, decode: impl Fn(&[u8]) -> Result<T>) -> Result<Read<T>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return Ok(Err(finding(path, "is missing")));
        }
        Err(error) if error.raw_os_error() == Some(rustix::io::Errno::IO.raw_os_error()) => {
            return Ok(Err(finding(path, format!("cannot be read: {error}"))));
        }
        bytes => bytes.map_err(failed("read", path))?,
    };
    match decode(&bytes) {
        Err(error) if error.kind() == ErrorKind::Damaged => {
            Ok(Err(finding(path, format!("is damaged: {error}")).at(0..bytes.len() as u64)))
        }
        decoded => decoded.map(Ok).map_err(|error| error.at(path.display())),
    }
}

impl Plan {
    /// The contents of the better copy of the file at `path`. `is_behind` says whether one lacks what the other has.
    fn choose<T>(
        &mut self,
        path: PathBuf,
        decode: impl Fn(&[u8]) -> Result<T>,
        is_behind: [fn(&T, &T) -> bool; 2],
        report: &mut Report,
    ) -> Result<Option<T>> {
        let copy = twin::path_of(&path);
        let stale = |path| finding(path, "lacks what its other copy has");
        let (good, found, from, to) = match (read(&path, &decode)?, read(&copy, &decode)?) {
            (Ok(first), Ok(second)) if is_behind[0](&first, &second) => {
                (second, stale(&path), copy, path)
            }
            (Ok(first), Ok(second)) if is_behind[1](&second, &first) => {
                (first, stale(&copy), path, copy)
            }
            (Ok(first), Ok(_)) => return Ok(Some(first)),
            (Ok(first), Err(found)) => (first, found, path, copy),
            (Err(found), Ok(second)) => (second, found, copy, path),
            (Err(first), Err(second)) => {
                report
                    .findings
                    .extend([first, second].map(|it| Finding { remedy: Remedy::Restore, ..it }));
                return Ok(None);
            }
        };
        report.findings.push(found);
        self.copies.push((to, from));
        Ok(Some(good))
    }
}

impl Inspection {
    /// Takes the lock of the directory `data`. The index gets a budget of `memory` bytes.
    pub fn open(data: &Path, memory: u64) -> Result<Self> {
        if memory < Budget::LEAST as u64 {
            let least = Budget::LEAST >> 20;
            return Err(Error::bad_input(format!(
                "--memory is too small; give at least {least}MiB"
            )));
        }
        let budget = Budget::of(usize::try_from(memory).unwrap_or(usize::MAX));
        Ok(Self { directory: Directory::lock_stopped(data)?, budget, store: None, plan: None })
    }

    /// Has it look for the directory's object store at `url`, and not where the server last had it.
    pub fn set_store(&mut self, url: String) {
        self.store = Some(url);
    }

    /// Has it read and write through `coding`. Without the directory's codec, it checks only checksums.
    pub fn set_coding(&mut self, coding: Coding) {
        self.directory.coding = coding;
    }

    /// Whether the directory is that of a cluster's node. Only its checksums are then checked,
    /// and those of a store that was [named](Inspection::set_store). A repair sets each damaged
    /// shard aside, so that the node takes it from the store.
    pub fn is_of_cluster(&self) -> bool {
        Enrolment::is_in(&self.directory)
    }

    /// Fails if it lacks a codec or a key that the directory needs.
    pub fn check_keys(&self) -> Result<()> {
        if self.is_of_cluster() {
            return Ok(());
        }
        formats::check_keys(&self.directory.schemes, &self.directory.coding)
    }

    /// About how many bytes a check reads.
    pub fn bytes(&self) -> u64 {
        let shards = self.directory.present_shards();
        let files =
            (0..shards).flat_map(|shard| fs::read_dir(self.directory.shard(shard))).flatten();
        files.flatten().flat_map(|file| file.metadata()).map(|facts| facts.len()).sum()
    }

    /// Checks every file, and changes nothing. `progress` hears of the bytes that are read.
    ///
    /// Damage is in the report. It fails only if a file cannot be opened or has a newer format,
    /// or if a key was given and another is needed.
    pub fn verify(&mut self, progress: Rc<dyn Fn(u64)>) -> Result<Report> {
        if self.is_of_cluster() {
            return self.verify_enrolled(&progress);
        }
        match self.check_keys() {
            Err(why) if self.directory.coding.is_plain() => {
                return self.verify_locked(&why, &progress);
            }
            checked => checked?,
        }
        let coding = self.directory.coding.clone();
        let (mut plan, mut report) = (Plan::default(), Report::default());
        let path = self.directory.file(IDENTITY);
        let identity =
            plan.choose(path, Identity::decode, [|_, _| false, Identity::ne], &mut report)?;
        plan.shards = identity.map_or_else(|| self.directory.present_shards(), |it| it.shards);
        let path = self.directory.file(catalog::NAME);
        let behind = [Revision::is_older_than, Revision::has_missed];
        let revision =
            plan.choose(path.clone(), |file| Revision::decode(file, &coding), behind, &mut report)?;
        let has_catalog = revision.is_some();
        plan.catalog = revision.map(|it| it.catalog).unwrap_or_default();
        let tie = self.directory.file(store::TIE);
        if tie.exists() || twin::path_of(&tie).exists() {
            let tie = plan.choose(tie, Tie::decode, [|_, _| false; 2], &mut report)?;
            let Some(tie) = tie else { return self.conclude(plan, report) };
            plan.store = Some(Visit::open(tie, self.store.as_deref(), coding)?);
        }
        for shard in (0..plan.shards).map(ShardId) {
            let (options, disk, runtime) = self.host(&plan, shard, &progress);
            let mut found = match plan.store.as_ref().map(|store| store.tiering(shard)) {
                Some(it) => {
                    block_on(verify::verify_tiered(options, (disk, runtime), it, &plan.catalog))?
                }
                None => block_on(verify::verify(options, disk, runtime, &plan.catalog))?,
            };
            let directory = self.directory.shard(shard.0);
            if !directory.is_dir() {
                let remedy =
                    found.findings.iter().map(|it| it.remedy).max().unwrap_or(Remedy::Derive);
                found.findings = vec![Finding {
                    remedy,
                    losses: found.losses.clone(),
                    ..finding(&directory, "is missing")
                }];
            }
            plan.damaged_shards.extend((!found.findings.is_empty()).then_some(shard));
            report.add(found);
        }
        if has_catalog && report.last_id > plan.catalog.last_id() {
            let found = finding(
                &path,
                "is older than the shards, which have topics or groups that it lacks",
            );
            report.findings.push(Finding { remedy: Remedy::Restore, ..found });
        }
        self.conclude(plan, report)
    }

    /// Keeps the plan for a repair, which does nothing if a finding is beyond it.
    fn conclude(&mut self, mut plan: Plan, report: Report) -> Result<Report> {
        plan.hopeless = report.findings.iter().find(|it| it.remedy == Remedy::Restore).cloned();
        self.plan = Some(plan);
        Ok(report)
    }

    /// Mends what [`Inspection::verify`] finds, and names the files that hold the damaged bytes.
    ///
    /// It changes nothing if there is something that only a backup can mend.
    pub fn repair(&mut self, progress: Rc<dyn Fn(u64)>) -> Result<Vec<String>> {
        self.check_keys()?;
        if self.plan.is_none() {
            self.verify(progress.clone())?;
        }
        let plan = self.plan.take().unwrap_or_default();
        if let Some(Finding { file, fault, .. }) = &plan.hopeless {
            return Err(Error::damaged(format!("{file} {fault}; restore it from a backup")));
        }
        let mut set_aside = Vec::new();
        for path in &plan.dispensable {
            set_aside.extend(keep_aside(path)?.map(|path| path.display().to_string()));
        }
        for (bad, good) in &plan.copies {
            set_aside.extend(keep_aside(bad)?.map(|path| path.display().to_string()));
            directory::replace(bad, &fs::read(good).map_err(failed("read", good))?)?;
        }
        for &shard in &plan.damaged_shards {
            self.directory.make_shard(shard.0)?;
            let (options, disk, runtime) = self.host(&plan, shard, &progress);
            let repaired = match plan.store.as_ref().map(|store| store.tiering(shard)) {
                Some(it) => {
                    block_on(verify::repair_tiered(options, (disk, runtime), it, &plan.catalog))
                }
                None => block_on(verify::repair(options, disk, runtime, &plan.catalog)),
            };
            set_aside.extend(repaired?.set_aside);
        }
        Ok(set_aside)
    }

    fn host(
        &self,
        plan: &Plan,
        id: ShardId,
        progress: &Rc<dyn Fn(u64)>,
    ) -> (Options, Rc<BlockingDisk>, Rc<BlockingRuntime>) {
        // It neither starts a segment nor checkpoints by size.
        let options = Options {
            id,
            shards: plan.shards,
            budget: self.budget,
            segment_bytes: 1 << 30,
            replay_bytes: u64::MAX,
        };
        let (path, coding) = (self.directory.shard(id.0), self.directory.coding.clone());
        let disk = BlockingDisk { path, coding, progress: progress.clone() };
        (options, Rc::new(disk), Rc::new(BlockingRuntime(Instant::now())))
    }
}

/// Moves the file at `path`, if there is one, to a name that no other has.
fn keep_aside(path: &Path) -> Result<Option<PathBuf>> {
    let names = (1_u32..).map(|number| path.with_added_extension(format!("{number}.damaged")));
    let aside = names.into_iter().find(|name| !name.exists()).filter(|_| path.exists());
    aside.iter().try_for_each(|aside| fs::rename(path, aside)).map_err(failed("rename", path))?;
    Ok(aside)
}
