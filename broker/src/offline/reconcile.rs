//! Compares the catalog's queues with the store's, and makes them agree.
//!
//! Where they differ the store wins, since its queue names have checksums and it has the messages.

use std::collections::{BTreeMap, BTreeSet};

use mq_storage::offline::{CheckedStore, Cost, Finding, QueueReport};

use super::catalog_copy::Fault;
use super::salvage::Salvage;
use crate::Error;
use crate::catalog::Contents;
use crate::core::offline_format;
use crate::definitions::QueueDefinition;

const DEFAULT_VHOST: &str = "/";

/// The virtual host and name of a stored queue. One with no label of ours goes to the default host.
pub(super) fn vhost_and_name(queue: &QueueReport) -> (&str, &str) {
    offline_format::parse_label(&queue.name).unwrap_or((DEFAULT_VHOST, &queue.name))
}

/// A stored queue as its users know it.
pub(super) fn describe(vhost: &str, name: &str) -> String {
    match offline_format::exchange_of(name) {
        Some(exchange) => format!("delayed exchange '{exchange}' of virtual host '{vhost}'"),
        None => format!("queue '{name}' of virtual host '{vhost}'"),
    }
}

pub(super) fn label_of(row: &QueueDefinition) -> String {
    offline_format::label(&row.vhost, &row.name)
}

/// The name for a recovered queue whose own name has been taken by another queue.
fn recovered_name(name: &str, id: u64) -> String {
    let suffix = format!(".recovered-{id}");
    let max_length = usize::from(u8::MAX) - suffix.len();
    format!("{}{suffix}", &name[..name.floor_char_boundary(max_length)])
}

fn matches(row: &QueueDefinition, queue: &QueueReport) -> bool {
    let (vhost, name) = vhost_and_name(queue);
    *row.vhost == *vhost
        && (*row.name == *name || *row.name == recovered_name(name, queue.id.number()))
}

/// The stored queues, each with its row if it has one.
fn pair<'a>(
    contents: &'a Contents,
    stored: &'a [QueueReport],
) -> impl DoubleEndedIterator<Item = (&'a QueueReport, Option<&'a QueueDefinition>)> {
    stored
        .iter()
        .map(|queue| (queue, contents.queues.get(&queue.id.number())))
}

/// The rows whose queues the store does not have.
pub(super) fn unstored<'a>(
    contents: &'a Contents,
    stored: &[QueueReport],
) -> Vec<(u64, &'a QueueDefinition)> {
    let ids: BTreeSet<_> = stored.iter().map(|queue| queue.id.number()).collect();
    let rows = contents.queues.iter().map(|(&id, row)| (id, row));
    rows.filter(|(id, _)| !ids.contains(id)).collect()
}

/// What the catalog gets wrong about the stored queues.
pub(super) fn faults(contents: &Contents, stored: &[QueueReport]) -> Vec<Fault> {
    let fault = |(queue, row): (&QueueReport, Option<&QueueDefinition>)| {
        let (vhost, name) = vhost_and_name(queue);
        let (problem, cost) = match row {
            Some(row) if matches(row, queue) => return None,
            Some(_) => ("has another name in the catalog", Cost::Nothing),
            None => (
                "is not in the catalog",
                Cost::Other("those of its arguments and bindings that the log no longer holds"),
            ),
        };
        Some((format!("{} {problem}", describe(vhost, name)), cost))
    };
    pair(contents, stored).filter_map(fault).collect()
}

/// Brings the new catalog up to date with the log.
fn catch_up(new: &Salvage, store: &CheckedStore<'_>, stored: &[QueueReport]) -> Result<(), Error> {
    // The log may hold a queue's bindings, and not its declaration.
    let contents = new.contents()?;
    for (queue, _) in pair(&contents, stored)
        .rev()
        .filter(|(_, row)| row.is_none())
    {
        let (vhost, name) = vhost_and_name(queue);
        new.name_queue(queue.id.number(), vhost, name)?;
    }
    // Changes that the catalog has had before bring back its damaged rows. But if the log has lost a
    // commit that the catalog has had, they could undo that commit.
    let applied = new.applied()?;
    let is_gap = |finding: &Finding| matches!(finding.cost, Cost::Commits(_));
    let is_complete = applied <= store.last_commit() && !store.findings().iter().any(is_gap);
    let older = store.older_attachments()?;
    let all = older.iter().chain(store.attachments());
    new.replay(all.filter(|attachment| is_complete || attachment.commit > applied))?;
    let newest = store
        .attachments()
        .last()
        .map(|attachment| attachment.commit);
    new.set_applied(newest.unwrap_or(store.last_released_attachment()))
}

/// Adds what the log holds, gives every stored queue a row of its name, and returns the result.
pub(super) fn reconcile(
    new: &Salvage,
    store: &CheckedStore<'_>,
    stored: &[QueueReport],
) -> Result<Contents, Error> {
    for queue in stored {
        new.restore_vhost(queue.id.number(), vhost_and_name(queue).0)?;
    }
    catch_up(new, store, stored)?;
    let contents = new.contents()?;
    for vhost in &contents.vhosts {
        new.ensure_vhost(&vhost.name)?;
    }
    if contents.vhosts.is_empty() {
        new.ensure_vhost(DEFAULT_VHOST)?;
    }
    let mut vacant: BTreeMap<_, _> = unstored(&contents, stored)
        .into_iter()
        .map(|(id, row)| (label_of(row), id))
        .collect();
    // Newest first: of two queues with one name, the older was deleted.
    for (queue, row) in pair(&contents, stored).rev() {
        let id = queue.id.number();
        let (vhost, name) = vhost_and_name(queue);
        match (row, vacant.remove(&queue.name)) {
            (Some(row), _) if matches(row, queue) => continue,
            (None, Some(same_name_id)) => new.renumber_queue(same_name_id, id)?,
            _ => {}
        }
        if !new.name_queue(id, vhost, name)? {
            new.name_queue(id, vhost, &recovered_name(name, id))?;
        }
    }
    new.contents()
}
