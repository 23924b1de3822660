//! [`Core`]: it takes each request to the parts that it concerns, and runs a step's remaining work.
//!
//! A publish passes `requests`, then `publish`. When its batch is on disk, `step` has it confirmed, and
//! gives its queue the turn that delivers it.

mod admin;
mod audit;
mod browse;
mod command;
mod consume;
mod declare;
mod deletion;
mod import;
mod inspect;
mod job;
mod parameters;
mod publish;
mod read_task;
mod requests;
mod restore;
mod step;
mod view;

pub(crate) use admin::Administration;
pub(crate) use command::{Command, Request};
pub(crate) use import::{Import, ImportMode};
pub(crate) use inspect::{Diagnosis, Sample, Subject};
pub(crate) use read_task::{Completion, ReadTask};
pub(crate) use view::{ExchangeView, QueueView, Scope};

use super::definitions::Definitions;
use super::queues::Queues;
use super::sessions::Sessions;
use super::step::Context;

pub(crate) struct Core {
    pub(super) cx: Context,
    pub(super) definitions: Definitions,
    pub(super) queues: Queues,
    pub(super) sessions: Sessions,
    jobs: job::Jobs,
    read_tasks: Vec<ReadTask>,
}
