//! Real brokers on loopback. The faults that need a disk or a network of their own are in the
//! broker's cluster simulator.
#![cfg(test)]

mod bad_input;
mod failover;
mod fixture;
mod growing;
mod machine;
mod monitoring;
mod rebuilding;
mod recovering;
mod scrubbing;
