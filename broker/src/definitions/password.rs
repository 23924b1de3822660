//! Password hashes: Argon2id for new passwords, and RabbitMQ's salted digests for imported ones.

use std::fmt;

use argon2::{Argon2, Block, Params, PasswordHash, PasswordHasher, Version};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use sha2::Digest;
use subtle::ConstantTimeEq;

const ARGON2: &str = "argon2id";
const SHA256: &str = "rabbit_password_hashing_sha256";
const SHA512: &str = "rabbit_password_hashing_sha512";
const MD5: &str = "rabbit_password_hashing_md5";

const PASSES: u32 = 1;

/// An imported hash may cost this many times as much, so that no login can exhaust the broker.
const MAX_COST_FACTOR: u32 = 8;

const RABBITMQ_SALT_BYTES: usize = 4;

#[derive(Clone, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct Password {
    /// If empty, no password matches.
    #[serde(default)]
    pub password_hash: String,
    #[serde(default = "default_algorithm")]
    pub hashing_algorithm: String,
}

fn default_algorithm() -> String {
    SHA256.to_owned()
}

fn salted<D: Digest>(salt: &[u8], password: &[u8]) -> Vec<u8> {
    D::new()
        .chain_update(salt)
        .chain_update(password)
        .finalize()
        .to_vec()
}

/// `None` if the hash is malformed. The crate's own verifier would allocate its memory anew each time.
fn argon2_matches(hash: &str, password: &[u8], memory: &mut Vec<Block>) -> Option<bool> {
    let hash = PasswordHash::new(hash).ok()?;
    let algorithm = hash.algorithm.as_str().parse().ok()?;
    let version = hash.version.map(Version::try_from).transpose().ok()?;
    let params = Params::try_from(&hash).ok()?;
    let expected = hash.hash?;
    let mut found = vec![0; expected.len()];
    memory.resize(params.block_count(), Block::default());
    Argon2::new(algorithm, version.unwrap_or_default(), params)
        .hash_password_into_with_memory(password, &hash.salt?, &mut found, memory)
        .ok()?;
    Some(found.ct_eq(expected.as_bytes()).into())
}

impl Password {
    /// With one pass, this is one of OWASP's settings. A block this large is returned to the system
    /// as soon as it is freed.
    pub(crate) const MEMORY_KIB: u32 = 46 << 10;

    /// It takes tens of milliseconds.
    pub(crate) fn new(password: &[u8]) -> Self {
        let hasher = Params::new(Self::MEMORY_KIB, PASSES, 1, None)
            .map(Argon2::from)
            .expect("the settings are valid");
        let hash: PasswordHash = hasher
            .hash_password(password)
            .expect("the system has randomness and memory");
        Self {
            password_hash: hash.to_string(),
            hashing_algorithm: ARGON2.to_owned(),
        }
    }

    /// For a password that everyone knows, which a slow hash would not protect.
    pub(crate) fn public(password: &[u8]) -> Self {
        let salt = [0; RABBITMQ_SALT_BYTES];
        let hash = [&salt[..], &salted::<sha2::Sha256>(&salt, password)].concat();
        Self {
            password_hash: BASE64_STANDARD.encode(hash),
            hashing_algorithm: default_algorithm(),
        }
    }

    /// No password matches it.
    pub(crate) fn none() -> Self {
        Self {
            password_hash: String::new(),
            hashing_algorithm: default_algorithm(),
        }
    }

    /// RabbitMQ does not know its algorithm.
    pub(crate) fn is_own(&self) -> bool {
        self.hashing_algorithm == ARGON2
    }

    pub(crate) fn is_slow(&self) -> bool {
        self.hashing_algorithm == ARGON2 && !self.password_hash.is_empty()
    }

    /// The memory that [`Self::matches`] needs.
    pub(crate) fn memory_kib(&self) -> u32 {
        self.costs().map_or(0, |costs| costs.m_cost())
    }

    fn costs(&self) -> Option<Params> {
        Params::try_from(&PasswordHash::new(&self.password_hash).ok()?).ok()
    }

    /// Says what is wrong with a hash that was given from outside.
    pub(crate) fn check(&self) -> Result<(), String> {
        match self.hashing_algorithm.as_str() {
            _ if self.password_hash.is_empty() => Ok(()),
            SHA256 | SHA512 | MD5 => BASE64_STANDARD
                .decode(&self.password_hash)
                .map(drop)
                .map_err(|_| "password_hash is not base64".to_owned()),
            ARGON2 => {
                let bearable = |costs: &Params| {
                    costs.m_cost().saturating_mul(costs.t_cost())
                        <= MAX_COST_FACTOR * Self::MEMORY_KIB * PASSES
                };
                self.costs().filter(bearable).map(drop).ok_or_else(|| {
                    "password_hash is no Argon2 hash, or too costly a one".to_owned()
                })
            }
            other => Err(format!("hashing_algorithm '{other}' is not supported")),
        }
    }

    /// A slow hash works in `memory`, which grows as needed and may hold anything.
    pub(crate) fn matches(&self, password: &[u8], memory: &mut Vec<Block>) -> bool {
        let digest = match self.hashing_algorithm.as_str() {
            ARGON2 => return argon2_matches(&self.password_hash, password, memory) == Some(true),
            SHA256 => salted::<sha2::Sha256>,
            SHA512 => salted::<sha2::Sha512>,
            MD5 => salted::<md5::Md5>,
            _ => return false,
        };
        let stored = BASE64_STANDARD
            .decode(&self.password_hash)
            .unwrap_or_default();
        stored
            .split_at_checked(RABBITMQ_SALT_BYTES)
            .is_some_and(|(salt, stored)| digest(salt, password).ct_eq(stored).into())
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Password")
            .field(&self.hashing_algorithm)
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hash_matches_its_password_and_no_other() {
        for hash in [Password::new(b"right"), Password::public(b"right")] {
            assert_eq!(hash.check(), Ok(()));
            let mut memory = Vec::new();
            let mut matches = |password: &[u8]| hash.matches(password, &mut memory);
            assert!(!matches(b"wrong") && matches(b"right") && !matches(b""));
        }
    }

    #[test]
    fn an_imported_argon2_hash_is_checked_with_its_own_settings() {
        let params = Params::new(64, 3, 2, Some(20)).unwrap();
        let hasher = Argon2::new(argon2::Algorithm::Argon2i, Version::V0x10, params);
        let hash: PasswordHash = hasher.hash_password(b"right").unwrap();
        let hash = Password {
            password_hash: hash.to_string(),
            hashing_algorithm: ARGON2.to_owned(),
        };
        let mut memory = Vec::new();
        assert!(!hash.matches(b"wrong", &mut memory) && hash.matches(b"right", &mut memory));
    }

    #[test]
    fn an_empty_hash_matches_nothing() {
        assert!(!Password::none().matches(b"", &mut Vec::new()));
    }
}
