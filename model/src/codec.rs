//! The point at which code of others changes how blocks are stored: to encrypt or to compress them.
//!
//! A server has one [`Codec`], and every block of every file and object passes through it.
//! Checksums cover what the codec gives, so it only ever decodes bytes that the disk has kept.

pub mod log;

use std::fmt;
use std::num::NonZeroU16;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::bytes::{Put, Reader};
use crate::file::{Header, Kind};
use crate::{Error, ErrorKind, Result};

/// The most bytes that a codec may add to a block. Room in the log is allocated by this.
pub const GROWTH: usize = 64;
/// The id of Strandlog's own encryption. Those from 256 on are free for the codecs of others.
pub const ENCRYPTION: NonZeroU16 = NonZeroU16::MIN;

/// Turns the contents of a block into the bytes that are stored, and back.
///
/// It runs on the shards' cores, so it must not block. Most blocks are about 4 KiB, and none
/// that is stored on the local disk is over 16 MiB.
pub trait Codec: Send + Sync + 'static {
    /// Its number in the header of a file.
    fn id(&self) -> NonZeroU16;

    /// The id of the key for all that is written now. It is asked once.
    fn key(&self) -> KeyId {
        KeyId(0)
    }

    /// Fails, in words that follow a file's name, unless it can decode under `key`.
    fn check_key(&self, _key: KeyId) -> Result<()> {
        Ok(())
    }

    /// Appends the stored form of `contents`, which is at most [`GROWTH`] bytes longer.
    ///
    /// The same place may come again with other contents, as after a crash.
    fn encode(&self, place: &Place<'_>, contents: &[u8], out: &mut Vec<u8>);

    /// The contents that gave `stored`. After an error of the kind [`ErrorKind::Damaged`],
    /// and after no other, a repair gives the block up.
    fn decode(&self, place: &Place<'_>, stored: &[u8]) -> Result<Vec<u8>>;

    /// Whether a stored block may be shorter than its contents, and so hide more lost records.
    fn shrinks(&self) -> bool {
        true
    }

    /// A form of `stored` that compresses better, if there is one. The store's objects
    /// hold the log in that form, and are themselves encoded after their compression.
    fn loosen(&self, _place: &Place<'_>, _stored: &[u8]) -> Option<Vec<u8>> {
        None
    }

    /// Appends the very bytes from which [`Codec::loosen`] has made `loose`.
    fn tighten(&self, _place: &Place<'_>, _loose: &[u8], _out: &mut Vec<u8>) -> Result<()> {
        Err(Error::damaged("it holds a block in a form that its codec never gives"))
    }
}

/// Where a block lies. A codec can bind the block to that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place<'a> {
    /// The key that the block's file names.
    pub key: KeyId,
    /// What that file holds.
    pub kind: Kind,
    /// That file's salt.
    pub salt: u64,
    /// Tells the block from the others of the file.
    pub position: u64,
    /// What is stored about it outside the codec: a log block's header, or an object's name.
    pub context: &'a [u8],
}

/// Names one of a codec's keys. It is no secret.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct KeyId(pub u64);

impl fmt::Display for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// How the blocks of one file are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Scheme {
    /// The codec's id, or 0 for none.
    pub codec: u16,
    /// Its key.
    pub key: KeyId,
}

impl Scheme {
    /// As they are.
    pub const PLAIN: Self = Self { codec: 0, key: KeyId(0) };
    /// The length of its encoding.
    pub const BYTES: usize = 10;

    /// Whether it has no codec.
    #[inline]
    pub fn is_plain(self) -> bool {
        self.codec == 0
    }

    /// Appends the codec's id and the key's.
    pub fn encode(self, out: &mut impl Put) {
        out.put(&self.codec.to_le_bytes());
        out.put(&self.key.0.to_le_bytes());
    }

    /// Takes what [`Scheme::encode`] gave.
    #[inline]
    pub fn decode(input: &mut Reader<'_>) -> Result<Self> {
        let codec = u16::from_le_bytes([input.u8()?, input.u8()?]);
        Ok(Self { codec, key: KeyId(input.u64()?) })
    }
}

/// A server's codec, or the lack of one. Clones share it.
#[derive(Clone, Default)]
pub struct Coding {
    codec: Option<Arc<dyn Codec>>,
    scheme: Scheme,
    recodes: bool,
    lacks_encryption: bool,
}

impl Coding {
    /// Stores every block as it is.
    pub const PLAIN: Self =
        Self { codec: None, scheme: Scheme::PLAIN, recodes: false, lacks_encryption: false };
    /// The same, and its errors say that no key would help this build.
    pub const WITHOUT_ENCRYPTION: Self =
        Self { codec: None, scheme: Scheme::PLAIN, recodes: false, lacks_encryption: true };

    /// Passes every block that is written through `codec`. Plain files can still be read.
    pub fn new(codec: impl Codec) -> Self {
        let scheme = Scheme { codec: codec.id().get(), key: codec.key() };
        Self { codec: Some(Arc::new(codec)), scheme, ..Self::PLAIN }
    }

    /// The same, and the server rewrites all that is plain or under a former key.
    #[must_use]
    pub fn recoding(self) -> Self {
        Self { recodes: true, ..self }
    }

    /// Whether the server is to do that.
    pub fn recodes(&self) -> bool {
        self.recodes
    }

    /// That of all that is written now.
    #[inline]
    pub fn scheme(&self) -> Scheme {
        self.scheme
    }

    /// Whether there is no codec.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.codec.is_none()
    }

    /// See [`Codec::shrinks`].
    pub fn shrinks(&self) -> bool {
        self.codec.as_ref().is_some_and(|codec| codec.shrinks())
    }

    /// The header for a file's new use.
    pub fn header(&self, kind: Kind, salt: u64) -> Header {
        Header { scheme: self.scheme, ..Header::plain(kind, salt) }
    }

    /// Fails with [`ErrorKind::Unsupported`], and so never as damage, unless it can read `scheme`.
    pub fn check(&self, scheme: Scheme) -> Result<()> {
        if scheme.is_plain() { Ok(()) } else { self.codec_of(scheme).map(drop) }
    }

    fn codec_of(&self, Scheme { codec: id, key }: Scheme) -> Result<&dyn Codec> {
        let message = match &self.codec {
            Some(codec) if id == self.scheme.codec => {
                let checked = codec.check_key(key).map(|()| &**codec);
                return checked.map_err(|error| error.with_kind(ErrorKind::Unsupported));
            }
            Some(_) => {
                format!("it uses codec {id}, and this server has codec {}", self.scheme.codec)
            }
            None if id != ENCRYPTION.get() => format!("it uses codec {id}, which this build lacks"),
            None if self.lacks_encryption => format!(
                "it uses codec {id}, encryption, which this build lacks; \
                 use one with the feature `encryption`"
            ),
            None => format!(
                "it is encrypted with the key {key}, and no key was given; \
                 name the key file with --key-file"
            ),
        };
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    /// Appends the stored form of a block of a file that has the present scheme.
    pub(crate) fn encode(&self, place: &Place<'_>, contents: &[u8], out: &mut Vec<u8>) {
        let codec = self.codec.as_ref().filter(|_| place.key == self.scheme.key);
        let start = out.len();
        codec.expect("only the present scheme is written").encode(place, contents, out);
        assert!(out.len() - start <= contents.len() + GROWTH, "the codec adds too much to a block");
    }

    pub(crate) fn decode(&self, codec: u16, place: &Place<'_>, stored: &[u8]) -> Result<Vec<u8>> {
        self.codec_of(Scheme { codec, key: place.key })?.decode(place, stored)
    }
}

impl fmt::Debug for Coding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.scheme.fmt(f)
    }
}
