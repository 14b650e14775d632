//! A new owner takes over a chain whose links may say anything.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use futures_lite::future::block_on;
use futures_util::{StreamExt, stream};
use strandlog_model::{ErrorKind, Result};
use strandlog_tier::{Body, Chain, Mark, Names, Request, Store};

/// A store in memory.
#[derive(Default)]
struct Objects(RefCell<BTreeMap<String, Vec<u8>>>);

fn done<T: 'static>(outcome: T) -> Request<T> {
    Box::pin(async { Ok(outcome) })
}

impl Store for Objects {
    fn put(&self, name: &str, contents: Vec<u8>) -> Request<()> {
        self.0.borrow_mut().insert(name.to_owned(), contents);
        done(())
    }

    fn create(&self, name: &str, contents: Vec<u8>) -> Request<bool> {
        let is_new = !self.0.borrow().contains_key(name);
        self.0.borrow_mut().entry(name.to_owned()).or_insert(contents);
        done(is_new)
    }

    fn get(&self, name: &str) -> Request<Option<Vec<u8>>> {
        done(self.0.borrow().get(name).cloned())
    }

    fn list(&self, folder: &str) -> Names {
        let objects = self.0.borrow();
        let names = objects.keys().filter_map(|name| name.strip_prefix(folder)?.strip_prefix('/'));
        stream::once(done(names.map(str::to_owned).collect())).boxed_local()
    }

    fn delete(&self, names: Vec<String>) -> Request<()> {
        self.0.borrow_mut().retain(|name, _| !names.contains(name));
        done(())
    }

    fn describe(&self, name: &str) -> String {
        name.to_owned()
    }
}

async fn claim(store: &Rc<Objects>, owner: u64) -> Result<Chain> {
    Chain::claim(store.clone(), (owner, owner), |_| Ok(())).await
}

async fn add(chain: &Chain, body: &Body) -> Result<()> {
    chain.stage(Mark { segment: 1, position: 4096, ..chain.head().mark }, body);
    chain.commit().await
}

/// The names and the links of a chain that has had two owners.
pub fn sample(manifest: Vec<u8>) -> Vec<Vec<u8>> {
    let store = Rc::new(Objects::default());
    for (owner, body) in [(1, Body::Manifest(manifest)), (2, Body::Tail(b"a tail".to_vec()))] {
        block_on(async { add(&claim(&store, owner).await?, &body).await }).unwrap();
    }
    let pieces = |(name, link): (String, _)| [name["chain/".len()..].into(), link];
    store.0.take().into_iter().flat_map(pieces).collect()
}

/// Claims the chain of `pieces`. If that works, so must all that an owner and its successor do.
pub fn take_over(pieces: &[&[u8]]) {
    let store = Rc::new(Objects::default());
    for pair in pieces.chunks_exact(2) {
        let name = format!("chain/{}", String::from_utf8_lossy(pair[0]));
        store.0.borrow_mut().insert(name, pair[1].to_vec());
    }
    block_on(async {
        let Ok(first) = claim(&store, 3).await else { return };
        // Numbers that no chain could count up to have no successors.
        if first.head().number > u64::MAX / 4 {
            return;
        }
        first.probe().await.unwrap();
        if let Ok(Some(manifest)) = Chain::manifest(&*store, first.head()).await {
            crate::manifest(&manifest);
        }
        add(&first, &Body::Manifest(b"state".to_vec())).await.unwrap();
        first.prune(first.head().number).await.unwrap();
        assert_eq!(Chain::newest(&*store).await, Ok(first.head()));

        let second = claim(&store, 4).await.unwrap();
        assert_eq!(Chain::manifest(&*store, second.head()).await, Ok(Some(b"state".to_vec())));
        add(&second, &Body::Tail(Vec::new())).await.unwrap();
        second.prune(second.head().number).await.unwrap();
        let late = add(&first, &Body::Tail(Vec::new())).await;
        assert_eq!(late.unwrap_err().kind(), ErrorKind::Fenced);
    });
}
