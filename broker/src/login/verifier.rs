//! Runs slow password hashes on a bounded number of threads, and caches their results.

use std::sync::{Arc, Weak};

use argon2::Block;
use foldhash::HashSet;
use hashlink::LruCache;
use parking_lot::Mutex;
use sha2::{Digest as _, Sha256};
use subtle::ConstantTimeEq;
use tokio::sync::{Notify, Semaphore};
use tokio::time::Instant;

use super::priority_semaphore::PrioritySemaphore;
use super::throttle::{MAX_HASHES, Rank};
use crate::blocking::blocking;
use crate::definitions::Password;

/// The sizes of the caches of right and wrong passwords. The least recently used are evicted.
const MAX_RIGHT: usize = 1 << 20;
const MAX_WRONG: usize = 1 << 16;
const MAX_EXPORTED: usize = 4096;

type Digest = [u8; 32];

/// The memory of finished hashes, kept for reuse. Faulting it in again takes as long as a hash.
type SpareMemory = Mutex<Vec<Vec<Block>>>;

/// A password that is offered for a name.
#[derive(Clone)]
pub(super) struct Candidate {
    stored: Option<Password>,
    password: Vec<u8>,
    /// A digest of what the password is compared with: the stored hash, or the name of an unknown
    /// user.
    subject: Digest,
    /// A digest of the subject and the password.
    digest: Digest,
}

pub(super) struct Verifier {
    /// Keys the digests, so that nobody can make two collide.
    secret: [u8; 16],
    threads: Arc<PrioritySemaphore<Rank>>,
    /// The memory for hashes, in KiB. An imported hash may need as much as several of the broker's
    /// own.
    memory: Arc<Semaphore>,
    memory_kib: u32,
    /// Only checks in progress keep the spare memory alive.
    spare: Mutex<Weak<SpareMemory>>,
    results: Mutex<Results>,
    finished: Notify,
}

struct Results {
    /// The digest of the right password, by subject.
    right: LruCache<Digest, Digest>,
    wrong: LruCache<Digest, ()>,
    running: HashSet<Digest>,
    /// How many right passwords have been added.
    added: u64,
}

impl Verifier {
    /// Allows one hash at a time on each CPU core, as far as `memory_bytes` allows.
    pub(super) fn new(memory_bytes: usize, secret: [u8; 16]) -> Arc<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let affordable = (memory_bytes >> 10) / Password::MEMORY_KIB as usize;
        let threads = cores.min(affordable).clamp(1, MAX_HASHES);
        let memory_kib = threads as u32 * Password::MEMORY_KIB;
        Arc::new(Self {
            secret,
            threads: PrioritySemaphore::new(threads),
            memory: Semaphore::new(memory_kib as usize).into(),
            memory_kib,
            spare: Mutex::default(),
            results: Mutex::new(Results {
                right: LruCache::new(MAX_RIGHT),
                wrong: LruCache::new(MAX_WRONG),
                running: HashSet::default(),
                added: 0,
            }),
            finished: Notify::new(),
        })
    }

    fn digest(&self, first: &[u8], second: &[u8]) -> Digest {
        Sha256::new()
            .chain_update(self.secret)
            .chain_update(first.len().to_le_bytes())
            .chain_update(first)
            .chain_update(second)
            .finalize()
            .into()
    }

    /// A short stand-in for a name or a password.
    pub(super) fn fingerprint(&self, text: &[u8]) -> u64 {
        let digest = self.digest(text, b"");
        u64::from_le_bytes(std::array::from_fn(|index| digest[index]))
    }

    /// `stored` is `None` if no user has that name.
    pub(super) fn candidate(
        &self,
        name: &[u8],
        stored: Option<Password>,
        password: &[u8],
    ) -> Candidate {
        let subject = match &stored {
            // The salt makes a slow hash unique, and a new hash is computed before its user is
            // known.
            Some(stored) if stored.is_slow() => self.digest(b"", stored.password_hash.as_bytes()),
            Some(stored) => {
                let named = self.digest(name, stored.hashing_algorithm.as_bytes());
                self.digest(&named, stored.password_hash.as_bytes())
            }
            None => self.digest(name, b""),
        };
        Candidate {
            stored,
            password: password.to_vec(),
            subject,
            digest: self.digest(&subject, password),
        }
    }

    /// Whether this very password has been found wrong before.
    pub(super) fn is_repeated_failure(&self, candidate: &Candidate) -> bool {
        self.results.lock().wrong.get(&candidate.digest).is_some()
    }

    /// Whether the password is right, if that can be told without a slow hash.
    pub(super) fn check_quickly(&self, candidate: &Candidate) -> Option<bool> {
        self.results.lock().check(candidate)
    }

    /// Whether the password is right, and when its hash was started. A candidate that needs no hash
    /// still waits for a thread, so that the wait does not reveal whether the user exists.
    pub(super) async fn check(
        self: &Arc<Self>,
        candidate: Candidate,
        rank: Rank,
    ) -> (bool, Instant) {
        let spare = self.spare_memory();
        let (thread, memory) = loop {
            let thread = self.threads.acquire(rank).await;
            if let Some(is_right) = self.check_quickly(&candidate) {
                return (is_right, Instant::now());
            }
            let memory = self.reserve(candidate.stored.as_ref().map_or(0, Password::memory_kib));
            let memory = memory.await;
            let finished = self.finished.notified();
            if self.results.lock().running.insert(candidate.digest) {
                break (thread, memory);
            }
            drop((thread, memory));
            finished.await;
            if self.check_quickly(&candidate) == Some(true) {
                return (true, Instant::now());
            }
        };
        let started = Instant::now();
        let this = self.clone();
        // The work owns the permits and records its result, since it outlives a client that hangs up.
        let is_right = blocking(move || {
            let _permits = (thread, memory);
            let stored = candidate.stored.as_ref();
            let mut blocks = spare.lock().pop().unwrap_or_default();
            let is_right =
                stored.is_some_and(|stored| stored.matches(&candidate.password, &mut blocks));
            if blocks.capacity() == Password::MEMORY_KIB as usize {
                spare.lock().push(blocks);
            }
            this.results.lock().record(&candidate, is_right);
            this.finished.notify_waiters();
            is_right
        });
        (is_right.await, started)
    }

    /// Hashes a new password.
    pub(super) async fn hash(self: &Arc<Self>, password: String) -> Password {
        let thread = self.threads.acquire(Rank::trusted()).await;
        let memory = self.reserve(Password::MEMORY_KIB).await;
        let this = self.clone();
        blocking(move || {
            let _permits = (thread, memory);
            let stored = Password::new(password.as_bytes());
            let candidate = this.candidate(b"", Some(stored.clone()), password.as_bytes());
            this.results.lock().record(&candidate, true);
            stored
        })
        .await
    }

    /// The digests of the most recently used right passwords, unless `version` is still current.
    pub(super) fn export(&self, version: &mut u64) -> Option<Vec<u8>> {
        let results = self.results.lock();
        let recent = results.right.iter().rev().take(MAX_EXPORTED);
        let bytes = recent.flat_map(|(subject, digest)| subject.iter().chain(digest));
        (std::mem::replace(version, results.added) != results.added)
            .then(|| bytes.copied().collect())
    }

    /// Adds what a verifier with the same secret has exported.
    pub(super) fn import(&self, bytes: &[u8]) {
        for &[subject, digest] in bytes.as_chunks().0.as_chunks().0.iter().rev() {
            self.results.lock().add_right(subject, digest);
        }
    }

    fn spare_memory(&self) -> Arc<SpareMemory> {
        let mut weak = self.spare.lock();
        let spare = weak.upgrade().unwrap_or_default();
        *weak = Arc::downgrade(&spare);
        spare
    }

    async fn reserve(&self, kib: u32) -> impl Send + use<> {
        let memory = self.memory.clone();
        memory.acquire_many_owned(kib.min(self.memory_kib)).await
    }
}

impl Results {
    fn check(&mut self, candidate: &Candidate) -> Option<bool> {
        let is_right = match &candidate.stored {
            _ if self.wrong.contains_key(&candidate.digest) => false,
            Some(stored) if stored.is_slow() => {
                let right = self.right.get(&candidate.subject)?;
                right.ct_eq(&candidate.digest).into()
            }
            Some(stored) => stored.matches(&candidate.password, &mut Vec::new()),
            None => false,
        };
        if !is_right {
            self.wrong.insert(candidate.digest, ());
        }
        Some(is_right)
    }

    fn add_right(&mut self, subject: Digest, digest: Digest) {
        self.added += u64::from(self.right.insert(subject, digest).is_none());
    }

    fn record(&mut self, candidate: &Candidate, is_right: bool) {
        self.running.remove(&candidate.digest);
        if is_right {
            self.add_right(candidate.subject, candidate.digest);
        } else {
            self.wrong.insert(candidate.digest, ());
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_hash_keeps_its_thread_and_records_its_result_when_its_caller_is_dropped() {
        let verifier = Verifier::new(0, [0; 16]);
        let stored = Password::new(b"right");
        let candidate = |password| verifier.candidate(b"ann", Some(stored.clone()), password);
        for (password, is_right) in [(b"wrong", false), (b"right", true)] {
            assert_eq!(verifier.check_quickly(&candidate(password)), None);
            let checking = verifier.check(candidate(password), Rank::trusted());
            checking.now_or_never();
            verifier.threads.acquire(Rank::trusted()).await;
            assert_eq!(verifier.check_quickly(&candidate(password)), Some(is_right));
        }
        assert_eq!(verifier.check_quickly(&candidate(b"other")), Some(false));
    }

    #[tokio::test]
    async fn what_was_found_for_one_stored_hash_does_not_hold_for_the_next() {
        let verifier = Verifier::new(0, [0; 16]);
        let check = |stored, password: &str| {
            verifier.check_quickly(&verifier.candidate(b"ann", stored, password.as_bytes()))
        };
        assert_eq!(check(None, "old"), Some(false));
        let old = Some(verifier.hash("old".into()).await);
        assert_eq!(check(old.clone(), "old"), Some(true));
        assert_eq!(check(old, "new"), Some(false));
        let new = Some(verifier.hash("new".into()).await);
        assert_eq!(check(new.clone(), "old"), Some(false));
        assert_eq!(check(new, "new"), Some(true));
    }
}
