//! A key of the user's, and what is derived from it. It encrypts nothing itself.

use std::fmt;

use ring::aead::{AES_256_GCM, LessSafeKey, UnboundKey};
use ring::hkdf::{HKDF_SHA256, KeyType, Prk, Salt};
use ring::rand::{SystemRandom, generate};
use strandlog_model::codec::{KeyId, Place};

/// Sets these keys apart from all else that may be derived from the same secret.
const DOMAIN: &[u8] = b"strandlog encryption 1";

/// The random bytes from which one block's key is derived. They are stored with it.
pub(crate) type Seed = [u8; 16];

/// A secret of 256 bits. It shows only its id.
#[derive(Clone)]
pub struct Key {
    id: KeyId,
    secret: Prk,
}

struct IdBytes;

impl KeyType for IdBytes {
    fn len(&self) -> usize {
        8
    }
}

/// Bytes from the kernel's generator, which also starts anew in the clone of a virtual machine.
pub(crate) fn random<const N: usize>() -> [u8; N] {
    generate(&SystemRandom::new()).expect("Linux has getrandom").expose()
}

impl Key {
    /// The length of a secret.
    pub const BYTES: usize = 32;

    /// The key with `secret`, which must be random.
    pub fn new(secret: &[u8; Self::BYTES]) -> Self {
        let (secret, mut id) = (Salt::new(HKDF_SHA256, DOMAIN).extract(secret), [0; 8]);
        let derived = secret.expand(&[b"id"], IdBytes).and_then(|bytes| bytes.fill(&mut id));
        derived.expect("HKDF can give eight bytes");
        Self { id: KeyId(u64::from_be_bytes(id)), secret }
    }

    /// Derived from the secret, so that a wrong key is known before it is tried.
    pub fn id(&self) -> KeyId {
        self.id
    }

    /// The key of the one block that has `seed` at `place`.
    pub(crate) fn of_block(&self, place: &Place<'_>, seed: &Seed) -> LessSafeKey {
        let (salt, position) = (place.salt.to_le_bytes(), place.position.to_le_bytes());
        let info = [b"block", &[place.kind as u8][..], &salt, &position, seed];
        let key = self.secret.expand(&info, &AES_256_GCM).expect("HKDF can give a key");
        LessSafeKey::new(UnboundKey::from(key))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({})", self.id)
    }
}
