//! The stored format of a change, and the SQL statement that carries it out.
//!
//! A commit's attachment is a series of records, each a length-delimited protobuf message. A record has
//! a kind, which selects a statement, and the values of that statement's parameters.

use prost::Message;
use rusqlite::types::{Assign, ValueRef};
use rusqlite::{Connection, ErrorCode, Result, ToSql, params_from_iter};

/// The numbers are stored, and so is the order of each statement's parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub(super) enum Kind {
    PutUser = 1,
    RemoveUser = 2,
    PutPermission = 3,
    RemovePermission = 4,
    PutPolicy = 5,
    RemovePolicy = 6,
    PutVhost = 7,
    RemoveVhost = 8,
    AddExchange = 9,
    RemoveExchange = 10,
    AddQueue = 11,
    RemoveQueue = 12,
    AddBinding = 13,
    RemoveBinding = 14,
    PutMembers = 15,
    /// Removes all definitions. A snapshot then adds its own.
    Clear = 16,
    PutParameter = 17,
    RemoveParameter = 18,
}

/// One change to the definitions, as the log holds it.
pub(crate) struct Record {
    pub(super) kind: Kind,
    values: Vec<Value>,
}

#[derive(Message)]
struct Encoded {
    #[prost(int32, tag = "1")]
    kind: i32,
    #[prost(message, repeated, tag = "2")]
    values: Vec<Value>,
}

/// At most one field is set. With none, the value is SQL's `NULL`.
#[derive(Message)]
pub(super) struct Value {
    #[prost(sint64, optional, tag = "1")]
    integer: Option<i64>,
    #[prost(string, optional, tag = "2")]
    text: Option<String>,
    #[prost(bytes = "vec", optional, tag = "3")]
    blob: Option<Vec<u8>>,
}

impl Value {
    pub(super) fn from_integer(integer: impl Into<i64>) -> Self {
        Self {
            integer: Some(integer.into()),
            ..Self::default()
        }
    }

    pub(super) fn from_text(text: &str) -> Self {
        Self {
            text: Some(text.to_owned()),
            ..Self::default()
        }
    }

    pub(super) fn from_blob(blob: impl Into<Vec<u8>>) -> Self {
        Self {
            blob: Some(blob.into()),
            ..Self::default()
        }
    }
}

impl ToSql for Value {
    fn to_sql(&self, parameter: Assign) -> Result<()> {
        let integer = self.integer.map(ValueRef::Integer);
        let text = self.text.as_deref().map(ValueRef::from);
        let blob = self.blob.as_deref().map(ValueRef::Blob);
        let value = integer.or(text).or(blob).unwrap_or(ValueRef::Null);
        value.to_sql(parameter)
    }
}

impl Record {
    pub(super) fn new(kind: Kind, values: impl Into<Vec<Value>>) -> Self {
        let values = values.into();
        Self { kind, values }
    }

    pub(crate) fn encode(self) -> Vec<u8> {
        let encoded = Encoded {
            kind: self.kind.into(),
            values: self.values,
        };
        encoded.encode_length_delimited_to_vec()
    }

    /// The records of an attachment; `None` if any of them is in an unknown format.
    pub(super) fn decode_all(mut attachment: &[u8]) -> Option<Vec<Self>> {
        let mut records = Vec::new();
        while !attachment.is_empty() {
            let encoded = Encoded::decode_length_delimited(&mut attachment).ok()?;
            records.push(Self::new(encoded.kind.try_into().ok()?, encoded.values));
        }
        Some(records)
    }

    /// The virtual host that the change names, if any.
    pub(crate) fn vhost(&self) -> Option<&str> {
        match self.kind {
            Kind::PutUser
            | Kind::RemoveUser
            | Kind::RemoveQueue
            | Kind::PutMembers
            | Kind::Clear => None,
            _ => self
                .values
                .first()?
                .text
                .as_deref()
                .filter(|name| !name.is_empty()),
        }
    }

    pub(crate) fn apply(&self, catalog: &Connection) -> Result<()> {
        if self.kind == Kind::Clear {
            return catalog.execute_batch(&self.kind.statement());
        }
        let mut statement = catalog.prepare_cached(&self.kind.statement())?;
        statement.execute(params_from_iter(&self.values)).map(drop)
    }
}

/// An attachment that only sets a cluster's members, in the cluster's own encoding.
pub(crate) fn members_record(members: Vec<u8>) -> Vec<u8> {
    Record::new(Kind::PutMembers, [Value::from_blob(members)]).encode()
}

/// The members, if the attachment starts by setting them.
pub(crate) fn members_in(attachment: &[u8]) -> Option<Vec<u8>> {
    let mut first = Encoded::decode_length_delimited(attachment).ok()?;
    first
        .values
        .pop()?
        .blob
        .filter(|_| first.kind == Kind::PutMembers as i32)
}

/// Whether a statement has failed because of its values. It has then had no effect, and the open
/// transaction goes on.
pub(crate) fn is_rejection(error: &rusqlite::Error) -> bool {
    use ErrorCode::{ConstraintViolation, TooBig, TypeMismatch};
    matches!(error, rusqlite::Error::InvalidParameterCount(..))
        || matches!(
            error.sqlite_error_code(),
            Some(ConstraintViolation | TooBig | TypeMismatch)
        )
}

/// The id of the virtual host whose name is a statement's parameter 1.
const VHOST: &str = "(SELECT id FROM vhosts WHERE name = ?1)";

/// The id of the exchange in that virtual host whose name is in `parameter`.
fn exchange_id(parameter: &str) -> String {
    format!("(SELECT id FROM exchanges WHERE vhost_id = {VHOST} AND name = {parameter})")
}

impl Kind {
    fn statement(self) -> String {
        match self {
            Self::PutUser => "INSERT INTO users VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET hashing_algorithm = ?2, password_hash = ?3, tags = ?4".into(),
            Self::RemoveUser => "DELETE FROM users WHERE name = ?1".into(),
            Self::PutPermission => format!("REPLACE INTO permissions VALUES ({VHOST}, ?2, ?3, ?4, ?5)"),
            Self::RemovePermission => format!("DELETE FROM permissions WHERE user = ?2 AND vhost_id = {VHOST}"),
            Self::PutPolicy => format!("REPLACE INTO policies VALUES ({VHOST}, ?2, ?3, ?4, ?5, ?6)"),
            Self::RemovePolicy => format!("DELETE FROM policies WHERE name = ?2 AND vhost_id = {VHOST}"),
            Self::PutVhost => "INSERT INTO vhosts VALUES (NULL, ?1, ?2) ON CONFLICT DO UPDATE SET default_queue_type = ?2".into(),
            Self::RemoveVhost => "DELETE FROM vhosts WHERE name = ?1".into(),
            Self::AddExchange => format!("INSERT INTO exchanges VALUES (NULL, {VHOST}, ?2, ?3, ?4, ?5, ?6)"),
            Self::RemoveExchange => format!("DELETE FROM exchanges WHERE id = {}", exchange_id("?2")),
            // The id is taken only in a repair, which knows a queue's name before it knows the rest.
            Self::AddQueue => format!("INSERT INTO queues VALUES (?2, {VHOST}, ?3, ?4, ?5) ON CONFLICT (id) DO UPDATE SET vhost_id = {VHOST}, name = ?3, auto_delete = ?4, arguments = ?5"),
            Self::PutMembers => "REPLACE INTO members VALUES (1, ?1)".into(),
            Self::PutParameter => format!("REPLACE INTO parameters SELECT {VHOST}, nullif(?2, ''), ?3, ?4, ?5 WHERE ?1 = '' OR {VHOST} NOT NULL"),
            Self::RemoveParameter => format!("DELETE FROM parameters WHERE ifnull(vhost_id, 0) = iif(?1 = '', 0, {VHOST}) AND ifnull(user, '') = ?2 AND component = ?3 AND name = ?4"),
            Self::Clear => "DELETE FROM parameters; DELETE FROM queues; DELETE FROM vhosts; DELETE FROM users".into(),
            Self::RemoveQueue => "DELETE FROM queues WHERE id = ?1".into(),
            Self::AddBinding => format!("INSERT INTO bindings VALUES ({}, ?3, {}, ?5, ?6)", exchange_id("?2"), exchange_id("?4")),
            Self::RemoveBinding => format!("DELETE FROM bindings WHERE source_id = {} AND queue_id IS ?3 AND exchange_id IS {} AND key = ?5 AND arguments = ?6", exchange_id("?2"), exchange_id("?4")),
        }
    }
}
