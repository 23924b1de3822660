//! The broker itself, sans I/O: it has no socket, thread or clock.
//!
//! A front end turns bytes into [`Request`]s and [`Event`]s into bytes. The driver runs the core in
//! *steps*: it sets the time, makes any calls, calls [`Core::finish_step`], and carries out the
//! [effects](Core::effects). Nothing in here blocks.
//!
//! Each part owns its state, and imports only from the parts above it in this list:
//!
//! | part | job |
//! | --- | --- |
//! | `api` | The values that front ends and the core exchange: requests, events, messages, errors |
//! | `step` | The time, the batch of changes to the store, timers, the work budget, the effects, and the exchanges' traffic |
//! | `routing` | For each exchange type, an index from a message to its bindings |
//! | `definitions` | Users, virtual hosts, policies, parameters, exchanges, bindings, and what queues were declared with |
//! | `queues` | The messages, and what a queue's arguments do to them |
//! | `sessions` | Connections, channels, consumers, delivery tags, confirms and transactions |
//! | `operations` | The methods of [`Core`], which only coordinate those parts |

mod api;
mod definitions;
pub(crate) mod offline_format;
mod operations;
mod queues;
mod routing;
mod sessions;
#[cfg(test)]
mod simulation;
mod step;

pub(crate) use api::*;
pub(crate) use definitions::parameter::MAX_STORED_BYTES;
pub(crate) use definitions::quota::check_message_size;
pub(crate) use definitions::{Hop, Parameter, Pattern, Role, Verdict};
pub(crate) use operations::{
    Administration, Command, Completion, Core, Diagnosis, ExchangeView, Import, ImportMode,
    QueueView, ReadTask, Request, Sample, Scope, Subject,
};
pub(crate) use queues::{Account, DeadLetterFault, Exit, Published, Publisher, QueueStats};
pub(crate) use sessions::{ChannelView, ConnectionView, ConsumerView, Holding, Unsent};
pub(crate) use step::{
    CommitLog, Counted, FREE_BYTES, Meter, Submitted, TAPPED_BODY_BYTES, Tuning, Work,
};
