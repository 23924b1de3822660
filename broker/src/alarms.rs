//! The conditions that need an operator. They are found when asked for, and logged as they begin and end.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::blocking::blocking;
use crate::cluster::Report;
use crate::core::Core;
use crate::driver::{Driver, Node};

/// With less room than this, the disk counts as full.
const MIN_ROOM_BYTES: u64 = 1 << 20;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    DiskFull,
    CatalogFull,
    PublishersBlocked,
    Memory,
    Damage,
    Cluster,
}

impl Kind {
    pub(crate) const ALL: [Self; 6] = [
        Self::DiskFull,
        Self::CatalogFull,
        Self::PublishersBlocked,
        Self::Memory,
        Self::Damage,
        Self::Cluster,
    ];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::DiskFull => "disk_full",
            Self::CatalogFull => "catalog_full",
            Self::PublishersBlocked => "publishers_blocked",
            Self::Memory => "memory",
            Self::Damage => "damage",
            Self::Cluster => "cluster",
        }
    }
}

impl Serialize for Kind {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[derive(Serialize)]
pub(crate) struct Alarm {
    pub kind: Kind,
    pub reason: String,
}

pub(crate) fn is_disk_full(room_bytes: u64) -> bool {
    room_bytes < MIN_ROOM_BYTES
}

/// What a full disk means on this node, if it is full.
pub(crate) fn of_disk(node: &Node) -> mq_storage::Result<Option<String>> {
    let effect = if node.store().log().is_ok() {
        "this node takes no messages"
    } else {
        "publishers are blocked"
    };
    let is_full = is_disk_full(node.store().room_bytes()?);
    Ok(is_full.then(|| format!("the disk is full, and {effect}")))
}

/// The alarms of a node, of its core if it has one, and of its cluster. It blocks.
pub(crate) fn find(
    node: &Node,
    driver: Option<&Driver>,
    cluster: Option<&Report>,
) -> mq_storage::Result<Vec<Alarm>> {
    let mut alarms = Vec::new();
    let mut raise =
        |kind, reason: Option<String>| alarms.extend(reason.map(|reason| Alarm { kind, reason }));
    raise(Kind::DiskFull, of_disk(node)?);
    let is_short = node
        .projector()
        .shortage()
        .load(std::sync::atomic::Ordering::Relaxed);
    raise(
        Kind::CatalogFull,
        is_short.then(|| {
            "the disk is too full for the catalog, so new durable definitions are refused".into()
        }),
    );
    let (for_disk, for_memory) =
        driver.map_or((0, 0), |driver| driver.view(Core::blocked_connections));
    raise(
        Kind::PublishersBlocked,
        (for_disk > 0)
            .then(|| format!("connections that wait for disk space to publish: {for_disk}")),
    );
    raise(
        Kind::Memory,
        (for_memory > 0)
            .then(|| format!("connections that wait for memory (receive-memory): {for_memory}")),
    );
    let ranges = node.store().quarantined_ranges()?;
    raise(Kind::Damage, (ranges > 0).then(|| {
        format!("damage has been found in stored messages; check the disk, and then move the files in quarantine/ away ({ranges} of them)")
    }));
    if let Some(report) = cluster {
        raise(
            Kind::Cluster,
            report
                .problem
                .as_ref()
                .map(|problem| format!("nothing is confirmed, because {problem}")),
        );
        for peer in report.nodes.iter().filter(|peer| peer.name != report.node) {
            let name = &peer.name;
            raise(
                Kind::Cluster,
                match &peer.figures {
                    None => Some(format!("node {name} is unreachable")),
                    Some(figures) => figures
                        .disk_free_alarm
                        .then(|| format!("the disk of node {name} is full")),
                },
            );
        }
    }
    Ok(alarms)
}

/// Logs the alarms of a node and of the core that `driver` finds. The cluster logs its own troubles. It
/// never returns.
pub(crate) async fn log(
    node: &Arc<Node>,
    driver: impl Fn() -> Option<Arc<Driver>>,
) -> std::convert::Infallible {
    let mut raised = Vec::<(Kind, tokio::time::Instant)>::new();
    loop {
        let (node, driver) = (node.clone(), driver());
        if let Ok(alarms) = blocking(move || find(&node, driver.as_deref(), None)).await {
            let has_ended =
                |(kind, _): &mut (Kind, _)| alarms.iter().all(|alarm| alarm.kind != *kind);
            for (kind, since) in raised.extract_if(.., has_ended) {
                tracing::info!(
                    alarm = kind.name(),
                    seconds = since.elapsed().as_secs(),
                    "an alarm has ended"
                );
            }
            for Alarm { kind, reason } in alarms {
                if raised.iter().all(|(known, _)| *known != kind) {
                    tracing::warn!(alarm = kind.name(), reason, "an alarm has begun");
                    raised.push((kind, tokio::time::Instant::now()));
                }
            }
        }
        tokio::time::sleep(CHECK_INTERVAL).await;
    }
}
