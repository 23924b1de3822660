//! Users, permissions, policies, the HTTP API and the metrics, against the real broker; a module per
//! topic.
#![cfg(test)]

mod accounts;
mod bad_input;
mod browse;
mod definitions;
mod delays;
mod fixture;
mod limits;
mod listings;
mod log;
mod logins;
mod metrics;
mod permissions;
mod policies;
mod redrive;
mod revocation;
mod route;
mod scripts;
mod shovels;
mod tags;
mod tail;
mod tokens;
mod tools;
mod why;
