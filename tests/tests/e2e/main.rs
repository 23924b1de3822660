//! What clients and operators can see of the broker, a module per topic.
//!
//! The modules form one binary so that the client library is linked once. Where a test compares a
//! `summary`, a `*` marks a redelivered message.

mod acks;
mod back_pressure;
mod bad_frames;
mod bad_requests;
mod bodies;
mod command_line;
mod confirms;
mod consumers;
mod data_folder;
mod exchanges;
mod handshake;
mod heartbeats;
mod queues;
mod restarts;
mod routing;
