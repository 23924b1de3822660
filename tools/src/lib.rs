//! What `mqctl` and `mq-fsck` share: the JSON Lines format of messages, and escaping for terminals.

pub mod fields;
pub mod record;
pub mod terminal;
