//! Reads the whole catalog.

use std::collections::BTreeMap;

use mq_proto::amqp::{RawTable, Table};
use rusqlite::types::Type;
use rusqlite::{Connection, OptionalExtension, Result, Row};
use xxhash_rust::xxh3::xxh3_64;

use super::change::{BindingRow, Change, DestinationRow};
use crate::definitions::{
    Component, ExchangeDefinition, ParameterDefinition, ParameterKey, Password,
    PermissionDefinition, PolicyDefinition, QueueDefinition, UserDefinition, VhostDefinition,
};

#[derive(Debug)]
#[cfg_attr(test, derive(Default))]
pub(crate) struct Contents {
    /// The catalog has never had a virtual host.
    pub is_new: bool,
    /// Higher than the id of any queue that the catalog has ever had.
    pub next_queue: u64,
    pub users: Vec<UserDefinition>,
    pub vhosts: Vec<VhostDefinition>,
    pub permissions: Vec<PermissionDefinition>,
    pub policies: Vec<PolicyDefinition>,
    pub parameters: Vec<ParameterDefinition>,
    pub exchanges: Vec<ExchangeDefinition>,
    /// By id.
    pub queues: BTreeMap<u64, QueueDefinition>,
    pub bindings: Vec<BindingRow>,
    /// Empty outside a cluster.
    pub members: Vec<u8>,
}

impl Contents {
    pub(crate) fn read(catalog: &Connection) -> Result<Self> {
        let last_id = |table| {
            let query = format!("SELECT seq FROM sqlite_sequence WHERE name = '{table}'");
            rows(catalog, &query, |row| id(row, 0)).map(|mut ids| ids.pop())
        };
        let in_vhost = |table: &str, columns: &str| {
            format!(
                "SELECT v.name, {columns} FROM {table} t JOIN vhosts v ON v.id = t.vhost_id ORDER BY t.rowid"
            )
        };
        let vhosts = "SELECT name, default_queue_type FROM vhosts";
        let permissions = in_vhost("permissions", "user, configure, write, read");
        let policies = in_vhost(
            "policies",
            "t.name, pattern, apply_to, priority, definition",
        );
        let exchanges = in_vhost(
            "exchanges",
            "t.name, kind, auto_delete, internal, arguments",
        );
        let queues = in_vhost("queues", "t.name, t.id, auto_delete, arguments");
        let (mut members, mut parameters) = (Vec::new(), Vec::new());
        // A catalog of format 1 has neither table.
        if catalog.table_exists(None, "members")? {
            members = rows(catalog, "SELECT encoded FROM members", |row| row.get(0))?;
            parameters = rows(catalog, PARAMETERS, parameter)?;
        }
        Ok(Self {
            parameters,
            members: members.pop().unwrap_or_default(),
            is_new: last_id("vhosts")?.is_none(),
            next_queue: last_id("queues")?.map_or(1, |last| last + 1),
            users: rows(catalog, USERS, user)?,
            vhosts: rows(catalog, vhosts, |row| {
                Ok(VhostDefinition {
                    name: row.get(0)?,
                    default_queue_type: row.get(1)?,
                })
            })?,
            permissions: rows(catalog, &permissions, |row| {
                Ok(PermissionDefinition {
                    vhost: row.get(0)?,
                    user: row.get(1)?,
                    configure: row.get(2)?,
                    write: row.get(3)?,
                    read: row.get(4)?,
                })
            })?,
            policies: rows(catalog, &policies, |row| {
                Ok(PolicyDefinition {
                    vhost: row.get(0)?,
                    name: row.get(1)?,
                    pattern: row.get(2)?,
                    apply_to: row.get(3)?,
                    priority: row.get(4)?,
                    definition: table(row, 5)?,
                })
            })?,
            exchanges: rows(catalog, &exchanges, |row| {
                Ok(ExchangeDefinition {
                    durable: true,
                    vhost: row.get(0)?,
                    name: row.get(1)?,
                    kind: row.get(2)?,
                    auto_delete: row.get(3)?,
                    internal: row.get(4)?,
                    arguments: table(row, 5)?,
                })
            })?,
            queues: BTreeMap::from_iter(rows(catalog, &queues, |row| {
                let queue = QueueDefinition {
                    vhost: row.get(0)?,
                    name: row.get(1)?,
                    durable: true,
                    auto_delete: row.get(3)?,
                    arguments: table(row, 4)?,
                };
                Ok((id(row, 2)?, queue))
            })?),
            bindings: rows(catalog, BINDINGS, |row| {
                let destination = match row.get(3)? {
                    Some(exchange) => DestinationRow::Exchange(exchange),
                    None => DestinationRow::Queue(id(row, 2)?),
                };
                Ok(BindingRow {
                    vhost: row.get(0)?,
                    source: row.get(1)?,
                    destination,
                    key: row.get(4)?,
                    arguments: row.get(5)?,
                })
            })?,
        })
    }

    /// A hash of all definitions, which does not depend on their order.
    pub(crate) fn digest(&self) -> u64 {
        let hashes = self
            .changes()
            .map(|change| xxh3_64(&change.to_record().encode()));
        hashes.fold(0, u64::wrapping_add)
    }

    /// The changes that give an empty catalog these definitions.
    pub(super) fn changes(&self) -> impl Iterator<Item = Change> {
        let users = self.users.iter().cloned().map(Change::PutUser);
        users
            .chain(self.vhosts.iter().cloned().map(Change::PutVhost))
            .chain(self.permissions.iter().cloned().map(Change::PutPermission))
            .chain(
                self.policies
                    .iter()
                    .map(|row| Change::PutPolicy(row.clone().into())),
            )
            .chain(self.parameters.iter().cloned().map(Change::PutParameter))
            .chain(self.exchanges.iter().cloned().map(Change::AddExchange))
            .chain(
                self.queues
                    .iter()
                    .map(|(&id, row)| Change::AddQueue(id, row.clone())),
            )
            .chain(self.bindings.iter().cloned().map(Change::AddBinding))
    }
}

const USERS: &str = "SELECT name, hashing_algorithm, password_hash, tags FROM users";

pub(super) fn find_user(catalog: &Connection, name: &str) -> Result<Option<UserDefinition>> {
    let query = format!("{USERS} WHERE name = ?1");
    catalog.query_row(&query, [name], user).optional()
}

fn user(row: &Row<'_>) -> Result<UserDefinition> {
    let password = Password {
        hashing_algorithm: row.get(1)?,
        password_hash: row.get(2)?,
    };
    let tags: String = row.get(3)?;
    Ok(UserDefinition::new(
        &row.get::<_, String>(0)?,
        password,
        tags.split_terminator(','),
    ))
}

const PARAMETERS: &str = "
    SELECT ifnull(v.name, ''), ifnull(user, ''), component, p.name, value
    FROM parameters p NOT INDEXED LEFT JOIN vhosts v ON v.id = p.vhost_id";

fn parameter(row: &Row<'_>) -> Result<ParameterDefinition> {
    let wrong =
        |column, cause| rusqlite::Error::FromSqlConversionFailure(column, Type::Text, cause);
    let component = Component::named(&row.get::<_, String>(2)?);
    let key = ParameterKey {
        component: component.ok_or_else(|| wrong(2, "unknown component".into()))?,
        vhost: row.get(0)?,
        user: row.get(1)?,
        name: row.get(3)?,
    };
    let value = serde_json::from_str(&row.get::<_, String>(4)?);
    Ok(key.with(value.map_err(|error| wrong(4, error.into()))?))
}

const BINDINGS: &str = "
    SELECT v.name, source.name, b.queue_id, destination.name, b.key, b.arguments
    FROM bindings b NOT INDEXED
    JOIN exchanges source ON source.id = b.source_id
    JOIN vhosts v ON v.id = source.vhost_id
    LEFT JOIN exchanges destination ON destination.id = b.exchange_id
    ORDER BY b.rowid";

pub(crate) fn rows<T>(
    catalog: &Connection,
    query: &str,
    read: impl FnMut(&Row<'_>) -> Result<T>,
) -> Result<Vec<T>> {
    catalog.prepare(query)?.query_map([], read)?.collect()
}

fn id(row: &Row<'_>, column: usize) -> Result<u64> {
    row.get(column).map(i64::cast_unsigned)
}

fn table(row: &Row<'_>, column: usize) -> Result<Table> {
    let table = RawTable::new(&row.get::<_, Vec<u8>>(column)?).decode();
    table.map_err(|error| {
        rusqlite::Error::FromSqlConversionFailure(column, Type::Blob, error.into())
    })
}
