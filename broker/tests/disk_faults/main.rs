//! Runs the broker as a library on a disk that fills, stalls, fails and damages what it holds.
//! Only the library can replace its core, so that is tested here too.

mod damage;
mod definitions;
mod disk;
mod failure;
mod fixture;
mod fsync;
mod full;
mod messages;
mod new_core;
mod reclaim;
mod slow;
