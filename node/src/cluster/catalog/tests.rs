//! Several nodes on one directory as their store, against the list of commits that took effect.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use futures_util::TryStreamExt;
use strandlog_engine::catalog::Wish;
use strandlog_model::{TenantId, Timestamp, Token, TopicChange};
use strandlog_tier::{Bucket, Names, Request};
use tempfile::TempDir;

use super::*;

/// What becomes of the next put of a manifest or a tail.
#[derive(Clone, Copy)]
enum Fault {
    Lost,
    ReplyLost,
}

/// A node's own line to the store.
#[derive(Clone)]
struct Line {
    bucket: Bucket,
    fault: Arc<Mutex<Option<Fault>>>,
    gets: Arc<AtomicUsize>,
    bytes_put: Arc<AtomicUsize>,
}

impl Store for Line {
    fn put(&self, name: &str, contents: Vec<u8>) -> Request<()> {
        self.bucket.put(name, contents)
    }

    fn create(&self, name: &str, contents: Vec<u8>) -> Request<bool> {
        self.bytes_put.fetch_add(contents.len(), Relaxed);
        match self.fault.lock().unwrap().take() {
            None => return self.bucket.create(name, contents),
            Some(Fault::Lost) => {}
            Some(Fault::ReplyLost) => _ = block_on(self.create_plain(name, contents)),
        }
        Box::pin(async { Err(Error::new(ErrorKind::Failed, "no answer")) })
    }

    fn create_plain(&self, name: &str, contents: Vec<u8>) -> Request<bool> {
        self.bucket.create_plain(name, contents)
    }

    fn get(&self, name: &str) -> Request<Option<Vec<u8>>> {
        self.gets.fetch_add(1, Relaxed);
        self.bucket.get(name)
    }

    fn list(&self, folder: &str) -> Names {
        self.bucket.list(folder)
    }

    fn delete(&self, names: Vec<String>) -> Request<()> {
        self.bucket.delete(names)
    }

    fn describe(&self, name: &str) -> String {
        self.bucket.describe(name)
    }
}

struct Scene {
    bucket: Bucket,
    _scratch: TempDir,
}

/// A user of the shared catalog, as the server is one.
struct Node {
    shared: ChainCatalog<Line>,
    catalog: Catalog,
    line: Line,
}

fn state(catalog: &Catalog) -> Vec<Change> {
    catalog.changes().collect()
}

/// The changes that make the topic `name`, or delete it if it is there.
fn toggle(catalog: &Catalog, name: &str) -> Vec<Change> {
    let wish = match catalog.topics.find(TenantId::DEFAULT, name) {
        Some(_) => Wish::DeleteTopic,
        None => Wish::CreateTopic { settings: TopicChange::new() },
    };
    catalog.decide_in_cluster(TenantId::DEFAULT, name, &wish, 2, Timestamp(0)).unwrap()
}

impl Scene {
    fn with(catalog: &Catalog) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let bucket = Bucket::open(&format!("file://{}", scratch.path().display())).unwrap();
        let scene = Self { bucket, _scratch: scratch };
        scene.found(catalog);
        scene
    }

    fn found(&self, catalog: &Catalog) {
        let pen = Pen::claim(self.bucket.clone(), u64::MAX, |_| Ok(())).unwrap();
        let founding = Founding { era: pen.claim, secret: Token::new("secret") };
        pen.add(manifest(&Identity { name: "it".into(), shards: 2 }, &founding, catalog)).unwrap();
    }

    fn node(&self) -> Node {
        let (fault, gets, bytes_put) = Default::default();
        let line = Line { bucket: self.bucket.clone(), fault, gets, bytes_put };
        let stored = block_on(Stored::newest(&line)).unwrap().1.unwrap();
        let shared =
            ChainCatalog::new(line.clone(), &stored, stored.cluster.clone().unwrap(), false);
        Node { shared, catalog: stored.catalog, line }
    }

    fn lead(&self) -> Node {
        let mut node = self.node();
        node.shared.lead().unwrap();
        node.catch_up().unwrap();
        node
    }

    fn links(&self) -> usize {
        block_on(self.bucket.list("chain").try_concat()).unwrap().len()
    }
}

impl Node {
    fn catch_up(&mut self) -> Result<Vec<Change>> {
        let changes = self.shared.catch_up(&self.catalog)?;
        changes.iter().for_each(|change| self.catalog.apply(change));
        Ok(changes)
    }

    fn toggle(&mut self, name: &str) -> Result<Vec<Change>> {
        let changes = toggle(&self.catalog, name);
        self.shared.commit(&self.catalog, &changes)?;
        changes.iter().for_each(|change| self.catalog.apply(change));
        Ok(changes)
    }

    fn fail_next(&self, fault: Option<Fault>) {
        *self.line.fault.lock().unwrap() = fault;
    }
}

#[test]
fn a_follower_gets_each_commit_as_it_was_made_also_across_manifests() {
    let scene = Scene::with(&Catalog::default());
    let (mut lead, mut follower) = (scene.lead(), scene.node());
    for round in 0..3 * LINKS {
        let changes = lead.toggle(&format!("t{}", round % 5)).unwrap();
        assert_eq!(follower.catch_up().unwrap(), changes);
        assert_eq!(follower.shared.revision(), lead.shared.revision());
    }
    assert_eq!(follower.toggle("t").unwrap_err().kind(), ErrorKind::Fenced);
}

#[test]
fn a_pruned_link_is_not_taken_for_the_end() {
    let scene = Scene::with(&Catalog::default());
    // One is left at a claim, which stays, and one at a tail, which goes.
    let (mut lead, at_claim) = (scene.lead(), scene.node());
    lead.toggle("first").unwrap();
    let at_tail = scene.node();
    (0..3 * LINKS).for_each(|round| _ = lead.toggle(&format!("t{}", round % 7)).unwrap());
    assert!(scene.links() < 2 * LINKS + 5);
    for mut follower in [at_claim, at_tail] {
        follower.catch_up().unwrap();
        assert_eq!(state(&follower.catalog), state(&lead.catalog));
    }
}

#[test]
fn a_late_claim_in_the_place_of_a_pruned_link_hides_no_commit() {
    let (scene, other) = (Scene::with(&Catalog::default()), Scene::with(&Catalog::default()));
    let (mut lead, mut follower) = (scene.lead(), scene.node());
    lead.toggle("pruned").unwrap();
    let name = format!("chain/{:020}", lead.shared.revision());
    (0..=LINKS).for_each(|_| _ = lead.toggle("later").unwrap());
    // What a node would put that had listed the chain before the first commit, and then stalled.
    (0..2).for_each(|_| _ = other.lead());
    let claim = block_on(other.bucket.get(&name)).unwrap().unwrap();
    block_on(scene.bucket.put(&name, claim)).unwrap();
    follower.catch_up().unwrap();
    assert_eq!(state(&follower.catalog), state(&lead.catalog));
}

#[test]
fn a_commit_of_unknown_fate_is_settled_before_the_next() {
    for fault in [Fault::Lost, Fault::ReplyLost] {
        let scene = Scene::with(&Catalog::default());
        let mut lead = scene.lead();
        lead.fail_next(Some(fault));
        assert_eq!(lead.toggle("a").unwrap_err().kind(), ErrorKind::Failed);
        // It would get the id that the first has.
        assert_eq!(lead.toggle("b").unwrap_err().kind(), ErrorKind::Unavailable);
        assert_eq!(lead.catch_up().unwrap(), toggle(&Catalog::default(), "a"));
        lead.toggle("b").unwrap();
        assert_eq!(state(&scene.node().catalog), state(&lead.catalog));
    }
}

#[test]
fn a_new_lead_fences_the_former_and_a_new_era_fences_all() {
    let scene = Scene::with(&Catalog::default());
    let (mut former, mut lead) = (scene.lead(), scene.lead());
    assert_eq!(former.toggle("a").unwrap_err().kind(), ErrorKind::Fenced);
    let changes = lead.toggle("b").unwrap();
    assert_eq!(former.catch_up().unwrap(), changes);

    scene.found(&lead.catalog);
    let links = scene.links();
    for outcome in [lead.toggle("c").map(drop), lead.catch_up().map(drop), former.shared.lead()] {
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Fenced);
    }
    assert_eq!(scene.links(), links);
    scene.lead().toggle("c").unwrap();
}

#[test]
fn the_cost_of_a_commit_does_not_grow_with_the_catalog() {
    for topics in [0, 5000] {
        let mut catalog = Catalog::default();
        for topic in 0..topics {
            toggle(&catalog, &format!("t{topic}")).iter().for_each(|it| catalog.apply(it));
        }
        let (scene, commits) = (Scene::with(&catalog), 200);
        let mut lead = scene.lead();
        (0..commits).for_each(|_| _ = lead.toggle("one").unwrap());
        assert!(lead.line.bytes_put.load(Relaxed) < commits * (LINK_WEIGHT + 1000));
        let most = LINKS.max(lead.shared.position.manifest_bytes / LINK_WEIGHT) + 4;
        assert!(most < commits && scene.node().line.gets.load(Relaxed) <= most, "{most}");
    }
}

#[test]
fn leads_that_commit_nothing_do_not_lengthen_a_start() {
    let scene = Scene::with(&Catalog::default());
    (0..2 * LINKS).for_each(|_| _ = scene.lead());
    assert!(scene.node().line.gets.load(Relaxed) <= LINKS + 4);
}

#[test]
fn a_lead_that_recodes_leaves_only_claims_and_its_own_manifest() {
    let scene = Scene::with(&Catalog::default());
    scene.lead().toggle("a").unwrap();
    let mut node = scene.node();
    node.shared.recodes = true;
    node.shared.lead().unwrap();
    node.catch_up().unwrap();
    assert_eq!((scene.links(), state(&scene.node().catalog)), (4, state(&node.catalog)));
}

#[test]
fn all_nodes_agree_on_every_revision_whatever_fails_and_whoever_leads() {
    (0..6).for_each(run);
}

fn run(seed: u64) {
    let (scene, mut random) = (Scene::with(&Catalog::default()), fastrand::Rng::with_seed(seed));
    let mut nodes = [scene.lead(), scene.node(), scene.node()];
    // The state at each revision that any node has been at, and the topics of confirmed commits.
    let (mut seen, mut confirmed, mut lead) = (BTreeMap::new(), Vec::new(), 0);
    for step in 0..300 {
        // The last node is seldom heard of, and so falls behind what is pruned.
        let index = match random.usize(..100) {
            0 => 2,
            1..30 => random.usize(..2),
            _ => lead,
        };
        let node = &mut nodes[index];
        let before = node.shared.revision();
        let faults = [Fault::Lost, Fault::ReplyLost];
        node.fail_next(faults.get(random.usize(..20)).copied());
        match random.usize(..40) {
            0 => {
                node.shared.lead().unwrap();
                lead = index;
            }
            1 if index != lead => *node = scene.node(),
            1..10 => _ = node.catch_up(),
            10..20 => _ = node.toggle(&format!("t{}", random.u8(..4))),
            _ => {
                let name = format!("kept{step}");
                let is_done = node.toggle(&name).is_ok();
                assert!(index == lead || !is_done, "seed {seed}: a former lead has committed");
                confirmed.extend(is_done.then_some(name));
            }
        }
        let (revision, now) = (node.shared.revision(), state(&node.catalog));
        assert!(revision >= before, "seed {seed}");
        assert!(*seen.entry(revision).or_insert_with(|| now.clone()) == now, "seed {seed}");
    }
    nodes[lead].fail_next(None);
    nodes[lead].catch_up().unwrap();
    let last = scene.node().catalog;
    assert!(confirmed.len() > LINKS, "seed {seed} commits too little");
    assert!(confirmed.iter().all(|name| last.topics.find(TenantId::DEFAULT, name).is_some()));
    for node in &mut nodes {
        node.catch_up().unwrap();
        assert!(state(&node.catalog) == state(&last), "seed {seed}");
    }
}
