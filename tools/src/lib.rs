//! The JSON Lines format of messages, which `mqctl` and `mq-fsck dump` share.

pub mod fields;
pub mod record;
