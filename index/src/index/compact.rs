//! Merges neighbouring runs of a tree into one, and drops what is no longer wanted.

use std::ops::Range;
use std::rc::Rc;

use smallvec::SmallVec;
use strandlog_model::{Result, TopicId, Version};

use super::plain::assert_plain;
use super::{Turn, sieve_number};
use crate::entry::{
    Digest, RUN_VERSIONS, VersionRun, put_version, shared_len, split_topic, split_version,
};
use crate::merge::{Merge, Source};
use crate::run::{Run, RunCursor, RunWriter, Runs, Size};
use crate::table::Purpose;
use crate::{Head, Index, Liveness, Tree, policy};

/// Which runs of which tree to merge.
type Job = (Tree, Range<usize>);

/// Whether history is merged, and whether flushes wait for that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum HistoryMerges {
    Due,
    Resting,
    /// They have rested, and flushes do not wait until they have caught up.
    CatchingUp,
}

impl Index {
    /// Whether [`Index::compact`] has work.
    pub fn wants_compaction(&self) -> bool {
        self.due_job().is_some()
    }

    /// Whether a tree has so many runs that the next flush should wait for compaction.
    pub fn is_behind(&self) -> bool {
        let state = self.state.borrow();
        let counts = |tree| tree != Tree::HISTORY || state.history == HistoryMerges::Due;
        Tree::all()
            .zip(&state.forest)
            .any(|(tree, runs)| runs.0.len() >= policy::TOO_MANY_RUNS && counts(tree))
    }

    /// Whether the merge that [`Index::compact`] would do now is one of history.
    pub fn is_history_due(&self) -> bool {
        self.due_job().is_some_and(|(tree, _)| tree == Tree::HISTORY)
    }

    /// Stops merging history, or goes on. While its tables are out of reach, appends need not suffer.
    pub fn rest_history(&self, rests: bool) {
        self.state.borrow_mut().history =
            if rests { HistoryMerges::Resting } else { HistoryMerges::CatchingUp };
    }

    /// Does one merge, if one is due. After an error nothing has changed.
    pub async fn compact(&self, live: &dyn Liveness) -> Result<()> {
        self.run_job(self.due_job(), live).await
    }

    /// Whether [`Index::tidy`] has work.
    pub fn wants_tidying(&self) -> bool {
        self.tidying_job().is_some()
    }

    /// In place of [`Index::compact`] on an idle shard: does one merge that is not
    /// yet due, so that a cold key is in fewer runs and takes fewer reads.
    pub async fn tidy(&self, live: &dyn Liveness) -> Result<()> {
        self.run_job(self.tidying_job(), live).await
    }

    /// Makes a merge of all key states and histories due, to free those of dead topics.
    pub fn sweep_keys(&self) {
        self.request_sweep(Tree::KEY_STATE);
        self.sweep_history();
    }

    /// The same for histories alone.
    pub fn sweep_history(&self) {
        self.request_sweep(Tree::HISTORY);
    }

    /// How many key states the tables have.
    pub fn key_entries(&self) -> u64 {
        self.runs(Tree::KEY_STATE).0.iter().map(|run| run.size.entries).sum()
    }

    /// Makes a merge of all of `tree` due, to free its dead entries.
    pub fn sweep(&self, tree: Tree) {
        assert_plain(tree);
        self.request_sweep(tree);
    }

    /// Makes a merge of each tree due that has a table which is plain or under a former key.
    ///
    /// If such a merge fails, it is dropped and [`Index::compact`] succeeds, so that it holds up no other.
    pub fn sweep_outdated(&self) {
        let outdated = Tree::all().filter(|&tree| self.is_outdated(tree));
        let trees = outdated.fold(0, |trees, tree| trees | 1 << tree.0);
        let state = &mut *self.state.borrow_mut();
        (state.recodes, state.recode_failure) = (trees, None);
    }

    /// How that has ended, once no such table is left or a merge has failed.
    pub fn outdated_outcome(&self) -> Option<Result<()>> {
        let failure = || self.state.borrow().recode_failure.clone().map(Err);
        if Tree::all().any(|tree| self.is_outdated(tree)) { failure() } else { Some(Ok(())) }
    }

    fn is_outdated(&self, tree: Tree) -> bool {
        self.runs(tree).tables().any(|table| table.layout.scheme != self.store.coding.scheme())
    }

    fn request_sweep(&self, tree: Tree) {
        let mut state = self.state.borrow_mut();
        state.sweeps |= u64::from(!state.forest[tree.number()].0.is_empty()) << tree.0;
    }

    fn due_job(&self) -> Option<Job> {
        let sweeps = self.state.borrow().sweeps | self.state.borrow().recodes;
        self.choose(|tree, runs| match sweeps >> tree.0 & 1 {
            1 => Some(0..runs.len()),
            _ => policy::due(tree, runs),
        })
    }

    fn tidying_job(&self) -> Option<Job> {
        self.choose(|_, runs| policy::tidying(runs))
    }

    /// Of the trees with a job, the one with the most runs.
    fn choose(&self, job: impl Fn(Tree, &[Size]) -> Option<Range<usize>>) -> Option<Job> {
        let state = self.state.borrow();
        let trees = Tree::all().zip(&state.forest).filter(|(_, runs)| !runs.0.is_empty());
        let rests = |tree| tree == Tree::HISTORY && state.history == HistoryMerges::Resting;
        let jobs = trees.filter(|&(tree, _)| !rests(tree)).filter_map(|(tree, runs)| {
            let sizes: SmallVec<[_; 16]> = runs.0.iter().map(|run| run.size).collect();
            Some((tree, job(tree, &sizes)?))
        });
        jobs.max_by_key(|(tree, _)| state.forest[tree.number()].0.len())
    }

    async fn run_job(&self, job: Option<Job>, live: &dyn Liveness) -> Result<()> {
        let _turn = Turn::take(&self.state.borrow().is_compacting, "compaction");
        let Some((tree, range)) = job else { return Ok(()) };
        let before = self.runs(tree).0;
        let sweep = Sweep::begin(self, tree, range.len() == before.len());
        let inputs = &before[range.clone()];
        let is_oldest = range.end == before.len();
        if is_oldest && let Some(number) = sieve_number(tree) {
            // A sieve cannot forget the keys that are about to move to the oldest run.
            self.state.borrow_mut().sieves[number] = None;
        }
        let recode = self.state.borrow().recodes & u64::from(range.len() == before.len()) << tree.0;
        self.state.borrow_mut().recodes &= !recode;
        let output = match Run::join(inputs).filter(|_| sweep.taken | recode == 0) {
            Some(joined) => Some(joined),
            None => match self.merge(tree, inputs, is_oldest, live).await {
                Err(error) if recode != 0 => {
                    self.state.borrow_mut().recode_failure = Some(error);
                    return Ok(());
                }
                merged => merged?,
            },
        };
        let shared = Run::shared_sieve(inputs).filter(|_| !is_oldest);
        let output = output.map(|run| Run { sieve: shared.or(run.sieve), ..run });

        inputs.iter().for_each(|run| run.set_retired(true));
        output.iter().for_each(|run| run.set_retired(false));
        // Flushes may have put newer runs in front meanwhile.
        let mut runs = self.runs(tree).0.to_vec();
        let newer = runs.len() - before.len();
        debug_assert!(Rc::ptr_eq(&runs[newer + range.start].tables, &inputs[0].tables));
        runs.splice(newer + range.start..newer + range.end, output);
        {
            let state = &mut *self.state.borrow_mut();
            if tree == Tree::HISTORY && runs.len() < policy::TOO_MANY_RUNS {
                state.history = HistoryMerges::Due;
            }
            state.forest[tree.number()] = Runs(runs.into());
        }
        self.store.count(|stats| stats.compactions += 1);
        sweep.complete();
        Ok(())
    }

    async fn merge(
        &self,
        tree: Tree,
        inputs: &[Run],
        is_oldest: bool,
        live: &dyn Liveness,
    ) -> Result<Option<Run>> {
        let mut sources = Vec::new();
        for run in inputs {
            let cursor = RunCursor::seek(run, &[], &[], Purpose::Compaction).await?;
            sources.extend(cursor.map(|cursor| Source::Run(Box::new(cursor))));
        }
        let tables = inputs.iter().flat_map(|run| run.tables.iter());
        let bounds = tables.flat_map(|table| [&table.layout.first_key, &table.layout.last_key]);
        let (least, most) = (bounds.clone().min(), bounds.max());
        let mut merge = Merge::new(sources, least.zip(most).map_or(0, |(a, b)| shared_len(a, b)));
        let needs_sieve = !is_oldest && Run::shared_sieve(inputs).is_none();
        let keys = inputs.iter().map(|run| run.size.entries as usize).sum();
        let sieve = needs_sieve.then(|| self.sieve_for(tree, keys)).flatten();
        let writer = RunWriter::new(&self.store, tree).sieved_by(sieve);
        let mut output =
            Output { writer, tree, is_oldest, live, topic: None, joined: Joined::default() };
        while let Some(source) = merge.current() {
            output.add(source.key(), source.value()).map_err(|error| source.blame(error))?;
            if output.writer.is_due() {
                output.writer.drain().await?;
            }
            merge.advance().await?;
        }
        output.joined.write(&mut output.writer)?;
        output.writer.finish().await
    }
}

/// Takes a request for a sweep as the merge begins, so that one made meanwhile is not
/// lost, and puts it back unless the merge completes.
struct Sweep<'a> {
    index: &'a Index,
    taken: u64,
}

impl<'a> Sweep<'a> {
    fn begin(index: &'a Index, tree: Tree, is_whole: bool) -> Self {
        let sweeps = &mut index.state.borrow_mut().sweeps;
        let taken = *sweeps & u64::from(is_whole) << tree.0;
        *sweeps &= !taken;
        Self { index, taken }
    }

    fn complete(mut self) {
        self.taken = 0;
    }
}

impl Drop for Sweep<'_> {
    fn drop(&mut self) {
        self.index.state.borrow_mut().sweeps |= self.taken;
    }
}

/// Decides what becomes of each merged entry.
struct Output<'a> {
    writer: RunWriter,
    tree: Tree,
    /// Whether no run lies beneath the merged ones.
    is_oldest: bool,
    live: &'a dyn Liveness,
    /// The last topic asked about, and the answer.
    topic: Option<(TopicId, bool)>,
    joined: Joined,
}

impl Output<'_> {
    #[inline]
    fn add(&mut self, key: &[u8], mut value: Option<&[u8]>) -> Result<()> {
        self.writer.spend(60);
        if self.tree.is_plain() {
            // A dead entry becomes a tombstone, or it would uncover an older value.
            value = value.filter(|value| self.live.entry(self.tree, key, value));
        } else if !self.is_wanted(split_topic(key)?.0, value)? {
            return Ok(());
        }
        match (self.tree, value) {
            (_, None) if self.is_oldest => {}
            (Tree::HISTORY, Some(value)) => self.joined.add(key, value, &mut self.writer)?,
            _ => {
                self.joined.write(&mut self.writer)?;
                self.writer.add(key, value, Digest::of_stored(self.tree, key)?);
            }
        }
        Ok(())
    }

    /// Whether an entry of key state or history is to stay.
    #[inline]
    fn is_wanted(&mut self, topic: TopicId, value: Option<&[u8]>) -> Result<bool> {
        Ok(match (self.tree, value) {
            _ if !self.is_live(topic) => false,
            (Tree::HISTORY, Some(value)) => {
                self.live.record(topic, VersionRun::decode(value)?.last)
            }
            // Anywhere else, dropping it would uncover an older head.
            (_, Some(value)) if self.is_oldest => self.live.key(topic, Head::decode(value)?.offset),
            _ => true,
        })
    }

    fn is_live(&mut self, topic: TopicId) -> bool {
        let known = self.topic.filter(|&(last, _)| last == topic);
        self.topic.insert(known.unwrap_or_else(|| (topic, self.live.topic(topic)))).1
    }
}

/// A history entry that is held back, in case the next one continues it.
#[derive(Default)]
struct Joined {
    state_key: Vec<u8>,
    last: Version,
    /// Of no versions if nothing is held.
    run: VersionRun<Vec<u8>>,
    value: Vec<u8>,
}

impl Joined {
    fn add(&mut self, key: &[u8], value: &[u8], writer: &mut RunWriter) -> Result<()> {
        let ((state_key, last), run) = (split_version(key)?, VersionRun::decode(value)?);
        let continues = self.run.len > 0
            && self.run.len + run.len <= RUN_VERSIONS
            && self.last.0.checked_add(run.len as u64) == Some(last.0)
            && self.state_key == state_key;
        if continues {
            self.run.join(run);
        } else {
            self.write(writer)?;
            state_key.clone_into(&mut self.state_key);
            self.run.assign(run);
        }
        self.last = last;
        Ok(())
    }

    #[inline]
    fn write(&mut self, writer: &mut RunWriter) -> Result<()> {
        if self.run.len > 0 {
            let digest = Digest::of_stored(Tree::KEY_STATE, &self.state_key)?;
            put_version(&mut self.state_key, self.last);
            self.value.clear();
            self.run.encode(&mut self.value);
            writer.add(&self.state_key, Some(&self.value), digest);
            self.run.len = 0;
        }
        Ok(())
    }
}
