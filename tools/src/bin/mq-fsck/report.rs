//! What a command found and did, in the shape that `--json` prints.

use std::path::Path;

use mq_broker::offline::{Inspection, Queue};
use mq_storage::offline::{Cost, Finding};
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Status {
    Healthy,
    Damaged,
    Repaired,
}

#[derive(Serialize)]
pub(crate) struct Report {
    pub folder: String,
    pub status: Status,
    pub has_catalog: bool,
    pub stopped_cleanly: bool,
    pub queues: Vec<QueueLine>,
    pub findings: Vec<FindingLine>,
    /// What to run next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub quarantine: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compaction: Option<Compaction>,
}

#[derive(Serialize)]
pub(crate) struct QueueLine {
    pub vhost: Option<String>,
    pub name: String,
    pub live: u64,
    pub dead: u64,
    pub reclaimable_bytes: u64,
    pub lost: u64,
    pub damaged_files: u64,
}

#[derive(Serialize)]
pub(crate) struct FindingLine {
    pub file: String,
    pub offset: u64,
    pub problem: String,
    pub cost: String,
    /// `None` if they cannot be counted.
    pub lost_messages: Option<u64>,
}

#[derive(Serialize)]
pub(crate) struct Compaction {
    pub bytes_before: u64,
    pub bytes_after: u64,
    pub reclaimed_bytes: u64,
}

impl Report {
    pub(crate) fn new(inspection: &Inspection<'_>) -> Self {
        let (queues, folder) = (inspection.queues(), inspection.path().display().to_string());
        let findings: Vec<_> = inspection
            .findings()
            .into_iter()
            .map(|finding| FindingLine::new(finding, &queues))
            .collect();
        let is_damaged = !findings.is_empty();
        Self {
            status: if is_damaged {
                Status::Damaged
            } else {
                Status::Healthy
            },
            has_catalog: inspection.has_catalog(),
            stopped_cleanly: inspection.stopped_cleanly(),
            queues: queues.into_iter().map(QueueLine::from).collect(),
            findings,
            remedy: is_damaged.then(|| {
                format!(
                    "mq-fsck repair {}",
                    shlex::try_quote(&folder).unwrap_or_default()
                )
            }),
            quarantine: None,
            compaction: None,
            folder,
        }
    }

    /// Keeps the findings, as the list of what was lost, and shows the queues as they are now.
    pub(crate) fn note_repair(&mut self, after: &Inspection<'_>, quarantine: &Path) {
        let mut after = Self::new(after);
        self.queues = after.queues;
        self.quarantine = Some(quarantine.display().to_string());
        self.findings.append(&mut after.findings);
        if after.status == Status::Healthy {
            (self.status, self.remedy) = (Status::Repaired, None);
        }
    }

    pub(crate) fn note_compaction(&mut self, (bytes_before, bytes_after): (u64, u64)) {
        let reclaimed_bytes = bytes_before.saturating_sub(bytes_after);
        self.compaction = Some(Compaction {
            bytes_before,
            bytes_after,
            reclaimed_bytes,
        });
    }
}

impl From<Queue> for QueueLine {
    fn from(
        Queue {
            vhost,
            name,
            stored,
            ..
        }: Queue,
    ) -> Self {
        Self {
            vhost,
            name,
            live: stored.live,
            dead: stored.dead,
            reclaimable_bytes: stored.reclaimable_bytes,
            lost: stored.lost,
            damaged_files: stored.damaged_files,
        }
    }
}

impl FindingLine {
    fn new(finding: Finding, queues: &[Queue]) -> Self {
        let (cost, lost_messages) = match finding.cost {
            Cost::Nothing => ("nothing".to_owned(), Some(0)),
            Cost::Records {
                lane,
                positions,
                count,
            } => {
                let queue = queues.iter().find(|queue| queue.stored.id == lane.queue);
                let place = match queue.map(|queue| (&queue.name, &queue.vhost)) {
                    Some((name, Some(vhost))) => {
                        format!("queue '{name}' in virtual host '{vhost}'")
                    }
                    Some((name, None)) => format!("queue '{name}'"),
                    None => "a deleted queue".to_owned(),
                };
                let cost = format!(
                    "{count} message(s) of {place} (lane {}, positions {}..{})",
                    lane.number, positions.start, positions.end
                );
                (cost, Some(count))
            }
            Cost::Commits(count) => {
                let cost = format!(
                    "{count} commit(s): what they published is lost, and what they acknowledged comes back"
                );
                (cost, None)
            }
            Cost::Other(cost) => (cost.to_owned(), None),
        };
        Self {
            file: finding.path.display().to_string(),
            offset: finding.offset,
            problem: finding.problem,
            cost,
            lost_messages,
        }
    }
}
