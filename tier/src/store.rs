//! The five requests that Strandlog makes of an object store.

use futures_util::future::LocalBoxFuture;
use futures_util::stream::LocalBoxStream;
use futures_util::{StreamExt, TryStreamExt};
use strandlog_model::Result;

/// A request that is under way from the moment it is made. Dropping it does not undo it,
/// and one that fails may take effect all the same, even much later.
pub type Request<T> = LocalBoxFuture<'static, Result<T>>;

/// The names in a folder, some at a time and in any order.
pub type Names = LocalBoxStream<'static, Result<Vec<String>>>;

/// A part of an object store. It gives back exactly the contents that it was given, or an error.
pub trait Store {
    /// Stores an object, whether or not there is one of that name.
    fn put(&self, name: &str, contents: Vec<u8>) -> Request<()>;
    /// Stores an object unless there is one of that name, and says whether it did.
    fn create(&self, name: &str, contents: Vec<u8>) -> Request<bool>;
    /// The same for one that holds nothing of a user's, and that must be readable without a key.
    fn create_plain(&self, name: &str, contents: Vec<u8>) -> Request<bool> {
        self.create(name, contents)
    }
    /// The contents of an object, if there is one.
    fn get(&self, name: &str) -> Request<Option<Vec<u8>>>;
    /// The objects in `folder`, each without the folder's name.
    fn list(&self, folder: &str) -> Names;
    /// Those of them that sort after `name`. A real store passes over the others at no cost.
    fn list_after(&self, folder: &str, name: &str) -> Names {
        let after = name.to_owned();
        let later = move |page: Vec<String>| page.into_iter().filter(|it| *it > after).collect();
        self.list(folder).map_ok(later).boxed_local()
    }
    /// Deletes those of the objects that are there.
    fn delete(&self, names: Vec<String>) -> Request<()>;
    /// How a message to a person names an object.
    fn describe(&self, name: &str) -> String;
}
