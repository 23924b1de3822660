//! Makes a surviving node the start of a new cluster, and says what that may cost.

use std::io::{self, Write};
use std::path::Path;

use mq_broker::offline::{self, Survivor};
use mq_tools::terminal::escape;

use crate::Error;

pub(crate) fn run(directory: &Path, is_dry_run: bool, json: bool) -> Result<(), Error> {
    let survivor = offline::recover(directory, is_dry_run)?;
    let mut out = io::stdout().lock();
    if json {
        return Ok(writeln!(out, "{}", serde_json::json!(survivor))?);
    }
    let Survivor {
        term,
        entry,
        uncommitted,
        old_nodes,
        ..
    } = survivor;
    let old_nodes = escape(&old_nodes.join(", "));
    let next = if is_dry_run {
        "Nothing was changed. Of several survivors, recover the one with the highest term, and then the highest entry."
    } else {
        "Start this node: it is the only member of a new cluster. Add empty nodes with `mqctl cluster add`.\n\
         An old node stops for good when it reaches a node of the new cluster. Until then, keep clients away from it."
    };
    Ok(writeln!(
        out,
        "This node has the log of the cluster {old_nodes} through entry {entry} of term {term}.\n\
         Whatever the other nodes have confirmed since is lost: messages, and changes to queues, users and other definitions.\n\
         Messages that were acknowledged since will be delivered again.\n\
         Entries not known to be committed: {uncommitted}. They are kept, so a message that was never confirmed may appear.\n\
         {next}"
    )?)
}
