//! Runs the broker as a library on a disk that fills, stalls, fails and damages what it holds.

mod damage;
mod definitions;
mod disk;
mod failure;
mod fixture;
mod fsync;
mod full;
mod messages;
mod reclaim;
mod slow;
