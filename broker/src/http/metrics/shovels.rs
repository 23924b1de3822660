//! The metrics of the shovels.

use std::fmt;

use prometheus_client::encoding::DescriptorEncoder;

use super::{encode_counters, encode_family};
use crate::definitions::ParameterKey;
use crate::shovel::Status;

fn labels(key: &ParameterKey) -> [(&'static str, &str); 2] {
    [("vhost", &key.vhost), ("shovel", &key.name)]
}

pub(super) fn encode(
    shovels: &[(Status, ParameterKey)],
    out: &mut DescriptorEncoder<'_>,
) -> fmt::Result {
    let running = shovels
        .iter()
        .map(|(status, key)| (labels(key), f64::from(status.is_running())));
    encode_family(
        out,
        "mq_shovel_running",
        "1 while both ends are connected",
        running,
    )?;
    let forwarded = shovels
        .iter()
        .map(|(status, key)| (labels(key), status.forwarded()));
    encode_counters(
        out,
        "mq_shovel_forwarded",
        "Messages that the destination has confirmed",
        forwarded,
    )
}
