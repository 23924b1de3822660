//! Changes to the catalog, as plain values.

use std::sync::Arc;

use rusqlite::{Connection, ToSql, params};

use crate::definitions::{
    ExchangeDefinition, PermissionDefinition, PolicyDefinition, QueueDefinition, UserDefinition,
    VhostDefinition,
};

/// Counts the changes since the broker started. The default stands for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ChangeNumber(pub u64);

#[derive(Debug)]
pub(crate) enum Change {
    PutUser(UserDefinition),
    /// Also removes the user's permissions.
    RemoveUser(Arc<str>),
    PutPermission(PermissionDefinition),
    RemovePermission {
        vhost: Arc<str>,
        user: Arc<str>,
    },
    PutPolicy(Arc<PolicyDefinition>),
    RemovePolicy {
        vhost: Arc<str>,
        name: Arc<str>,
    },
    PutVhost(VhostDefinition),
    /// Also removes its exchanges, permissions and policies. Its queues must have been removed
    /// first.
    RemoveVhost(Arc<str>),
    AddExchange(ExchangeDefinition),
    /// Also removes its bindings.
    RemoveExchange {
        vhost: Arc<str>,
        name: Arc<str>,
    },
    /// The number is the queue's id, here and in the store.
    AddQueue(u64, QueueDefinition),
    /// Also removes its bindings, and leaves a tombstone.
    RemoveQueue(u64),
    /// Removes a tombstone.
    ForgetQueue(u64),
    AddBinding(BindingRow),
    RemoveBinding(BindingRow),
}

#[derive(Debug)]
pub(crate) struct BindingRow {
    pub vhost: Arc<str>,
    pub source: Arc<str>,
    pub destination: DestinationRow,
    pub key: Box<[u8]>,
    pub arguments: Box<[u8]>,
}

#[derive(Debug)]
pub(crate) enum DestinationRow {
    Queue(u64),
    Exchange(Arc<str>),
}

/// The id of the virtual host whose name is a statement's parameter 1.
const VHOST: &str = "(SELECT id FROM vhosts WHERE name = ?1)";

/// The id of the exchange in that virtual host whose name is in `parameter`.
fn exchange_id(parameter: &str) -> String {
    format!("(SELECT id FROM exchanges WHERE vhost_id = {VHOST} AND name = {parameter})")
}

/// An estimate of the disk space that a row with arguments of this size takes. The arguments may be
/// in a table and in an index, and each of those in the database and in SQLite's log.
pub(crate) fn row_bytes(argument_bytes: usize) -> u64 {
    1024 + 5 * argument_bytes as u64
}

impl Change {
    /// An estimate of the disk space that the change takes.
    pub(crate) fn added_bytes(&self) -> u64 {
        match self {
            Self::AddExchange(ExchangeDefinition { arguments, .. })
            | Self::AddQueue(_, QueueDefinition { arguments, .. }) => {
                row_bytes(arguments.to_bytes().len())
            }
            Self::AddBinding(row) => row_bytes(row.key.len() + row.arguments.len()),
            Self::PutUser(_) | Self::PutPermission(_) | Self::PutPolicy(_) | Self::PutVhost(_) => {
                row_bytes(0)
            }
            _ => 0,
        }
    }

    pub(crate) fn apply(&self, catalog: &Connection) -> rusqlite::Result<()> {
        let run = |statement: &str, parameters: &[&dyn ToSql]| {
            catalog
                .prepare_cached(statement)?
                .execute(parameters)
                .map(drop)
        };
        let run_for_binding = |row: &BindingRow, statement: &str| {
            let (queue, exchange) = match &row.destination {
                DestinationRow::Queue(id) => (Some(id.cast_signed()), None),
                DestinationRow::Exchange(name) => (None, Some(name)),
            };
            let BindingRow { key, arguments, .. } = row;
            let values = params![row.vhost, row.source, queue, exchange, key, arguments];
            run(statement, values)
        };
        match self {
            Self::PutUser(user) => run(
                "INSERT INTO users VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET hashing_algorithm = ?2, password_hash = ?3, tags = ?4",
                params![
                    user.name,
                    user.password.hashing_algorithm,
                    user.password.password_hash,
                    user.tags.join(",")
                ],
            ),
            Self::RemoveUser(name) => run("DELETE FROM users WHERE name = ?1", params![name]),
            Self::PutPermission(row) => run(
                &format!("REPLACE INTO permissions VALUES ({VHOST}, ?2, ?3, ?4, ?5)"),
                params![row.vhost, row.user, row.configure, row.write, row.read],
            ),
            Self::RemovePermission { vhost, user } => run(
                &format!("DELETE FROM permissions WHERE user = ?2 AND vhost_id = {VHOST}"),
                params![vhost, user],
            ),
            Self::PutPolicy(row) => run(
                &format!("REPLACE INTO policies VALUES ({VHOST}, ?2, ?3, ?4, ?5, ?6)"),
                params![
                    row.vhost,
                    row.name,
                    row.pattern,
                    row.apply_to,
                    row.priority,
                    row.definition.to_bytes()
                ],
            ),
            Self::RemovePolicy { vhost, name } => run(
                &format!("DELETE FROM policies WHERE name = ?2 AND vhost_id = {VHOST}"),
                params![vhost, name],
            ),
            Self::PutVhost(row) => run(
                "INSERT INTO vhosts VALUES (NULL, ?1, ?2) ON CONFLICT DO UPDATE SET default_queue_type = ?2",
                params![row.name, row.default_queue_type],
            ),
            Self::RemoveVhost(name) => run("DELETE FROM vhosts WHERE name = ?1", params![name]),
            Self::AddExchange(row) => run(
                &format!("INSERT INTO exchanges VALUES (NULL, {VHOST}, ?2, ?3, ?4, ?5, ?6)"),
                params![
                    row.vhost,
                    row.name,
                    row.kind,
                    row.auto_delete,
                    row.internal,
                    row.arguments.to_bytes()
                ],
            ),
            Self::RemoveExchange { vhost, name } => run(
                &format!("DELETE FROM exchanges WHERE id = {}", exchange_id("?2")),
                params![vhost, name],
            ),
            Self::AddQueue(id, row) => run(
                &format!("INSERT INTO queues VALUES (?2, {VHOST}, ?3, ?4, ?5)"),
                params![
                    row.vhost,
                    id.cast_signed(),
                    row.name,
                    row.auto_delete,
                    row.arguments.to_bytes()
                ],
            ),
            Self::RemoveQueue(id) => {
                let id = id.cast_signed();
                run("DELETE FROM queues WHERE id = ?1", params![id])?;
                run("INSERT INTO tombstones VALUES (?1)", params![id])
            }
            Self::ForgetQueue(id) => run(
                "DELETE FROM tombstones WHERE queue_id = ?1",
                params![id.cast_signed()],
            ),
            Self::AddBinding(row) => {
                let source = exchange_id("?2");
                let exchange = exchange_id("?4");
                let insert =
                    format!("INSERT INTO bindings VALUES ({source}, ?3, {exchange}, ?5, ?6)");
                run_for_binding(row, &insert)
            }
            Self::RemoveBinding(row) => {
                let source = exchange_id("?2");
                let exchange = exchange_id("?4");
                let delete = format!(
                    "DELETE FROM bindings WHERE source_id = {source} AND queue_id IS ?3 AND exchange_id IS {exchange} AND key = ?5 AND arguments = ?6"
                );
                run_for_binding(row, &delete)
            }
        }
    }
}
