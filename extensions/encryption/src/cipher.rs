//! AES-256-GCM, with a key of its own for every block that is ever written.
//!
//! That key is derived from the block's place and from 128 bits that are drawn for it alone. So
//! no nonce repeats under a key, whether a place is written again after a crash, two copies of
//! a directory both go on, or two files have the same salt. Nothing is counted or remembered.

use std::collections::BTreeMap;
use std::num::NonZeroU16;

use ring::aead::{Aad, MAX_TAG_LEN, Nonce};
use strandlog_model::codec::{Codec, ENCRYPTION, KeyId, Place};
use strandlog_model::{Error, ErrorKind, Result};

use crate::key::{Key, Seed, random};

/// The codec. A stored block is its seed, its encrypted contents and their tag.
#[derive(Clone, Debug)]
pub struct Encryption {
    present: KeyId,
    keys: BTreeMap<KeyId, Key>,
}

/// Each key seals one block, so any nonce will do.
fn nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; 12])
}

fn forged() -> Error {
    Error::damaged("a block has its checksum and fails its authentication, so it has been altered")
}

impl Encryption {
    /// Writes under `present`, and also reads what is under the `former` keys.
    pub fn new(present: Key, former: impl IntoIterator<Item = Key>) -> Self {
        let (id, keys) = (present.id(), former.into_iter().chain([present]));
        Self { present: id, keys: keys.map(|key| (key.id(), key)).collect() }
    }

    /// The same keys, with `id` as the present one. `None` if it has no such key.
    pub fn writing_under(&self, id: KeyId) -> Option<Self> {
        self.keys.contains_key(&id).then(|| Self { present: id, keys: self.keys.clone() })
    }

    /// The ids of all its keys.
    pub fn ids(&self) -> impl Iterator<Item = KeyId> {
        self.keys.keys().copied()
    }

    fn find(&self, id: KeyId) -> Result<&Key> {
        self.keys.get(&id).ok_or_else(|| {
            let ids: Vec<_> = self.ids().map(|id| id.to_string()).collect();
            let message = format!(
                "it is encrypted with the key {id}, and the key file has only {}; \
                 that is the wrong key file, or a key is missing from it",
                ids.join(", ")
            );
            Error::new(ErrorKind::Unsupported, message)
        })
    }

    fn seal(key: &Key, place: &Place<'_>, seed: &Seed, contents: &[u8], out: &mut Vec<u8>) {
        out.reserve(seed.len() + contents.len() + MAX_TAG_LEN);
        out.extend_from_slice(seed);
        let (start, key, context) =
            (out.len(), key.of_block(place, seed), Aad::from(place.context));
        out.extend_from_slice(contents);
        let tag = key.seal_in_place_separate_tag(nonce(), context, &mut out[start..]);
        out.extend_from_slice(tag.expect("no block has 64 GiB").as_ref());
    }

    /// The contents of a block, behind its seed if that `is_kept`.
    fn open(&self, place: &Place<'_>, stored: &[u8], is_kept: bool) -> Result<Vec<u8>> {
        let key = self.find(place.key)?;
        let (seed, sealed): (&Seed, _) = stored.split_first_chunk().ok_or_else(forged)?;
        let (mut bytes, start) =
            if is_kept { (stored.to_vec(), seed.len()) } else { (sealed.to_vec(), 0) };
        let (key, context) = (key.of_block(place, seed), Aad::from(place.context));
        let len =
            key.open_in_place(nonce(), context, &mut bytes[start..]).map_err(|_| forged())?.len();
        bytes.truncate(start + len);
        Ok(bytes)
    }
}

impl Codec for Encryption {
    fn id(&self) -> NonZeroU16 {
        ENCRYPTION
    }

    fn key(&self) -> KeyId {
        self.present
    }

    fn check_key(&self, key: KeyId) -> Result<()> {
        self.find(key).map(drop)
    }

    fn encode(&self, place: &Place<'_>, contents: &[u8], out: &mut Vec<u8>) {
        Self::seal(&self.keys[&self.present], place, &random(), contents, out);
    }

    fn decode(&self, place: &Place<'_>, stored: &[u8]) -> Result<Vec<u8>> {
        self.open(place, stored, false)
    }

    fn shrinks(&self) -> bool {
        false
    }

    fn loosen(&self, place: &Place<'_>, stored: &[u8]) -> Option<Vec<u8>> {
        self.open(place, stored, true).ok()
    }

    /// The seed comes again only with the contents that it had, since the object that has
    /// kept both is authenticated by the same key. So this gives no new ciphertext.
    fn tighten(&self, place: &Place<'_>, loose: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let (seed, contents) = loose.split_first_chunk().ok_or_else(forged)?;
        self.find(place.key).map(|key| Self::seal(key, place, seed, contents, out))
    }
}
