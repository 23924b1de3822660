//! What `mqctl` and `mq-fsck` share: the JSON Lines format of messages, and escaping for terminals.

pub mod fields;
pub mod password;
pub mod record;
pub mod terminal;
pub mod text;
