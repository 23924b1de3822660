//! The public interface, on the real disk and with the real threads.
#![cfg(test)]

mod attachments;
mod commits;
mod durability;
mod faults;
mod fixture;
mod locks;
mod queues;
mod replication;
mod resources;
mod scrub;
mod snapshots;
mod threads;
mod watched_disk;
