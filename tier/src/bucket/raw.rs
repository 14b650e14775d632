//! Objects as the store has them, for measuring it. Nothing is unpacked, checked or counted.

use futures_util::TryStreamExt;
use object_store::ObjectStoreExt;
use object_store::path::Path;

use super::Bucket;
use crate::Request;

impl Bucket {
    /// Downloads an object, which must be there, and gives its stored length.
    pub fn download(&self, name: &str) -> Request<u64> {
        self.start(name, |client, name| async move {
            let download = async {
                let pieces = client.store.get(&client.path(&name)).await?.into_stream();
                pieces.try_fold(0, |len, piece| async move { Ok(len + piece.len() as u64) }).await
            };
            download.await.map_err(|error| client.failed("get", &name, &error))
        })
    }

    /// The name and the stored length of every object in this folder, however deep it lies.
    pub fn inventory(&self) -> Request<Vec<(String, u64)>> {
        self.start("", |client, folder| async move {
            let root = client.path(&folder);
            let objects = client.store.list(Some(&root)).map_ok(|object| {
                let name: Path = object.location.parts().skip(root.parts().count()).collect();
                (name.to_string(), object.size)
            });
            objects.try_collect().await.map_err(|error| client.failed("list", &folder, &error))
        })
    }
}
