//! What a command found and did, in the shape that `--json` prints.

use std::path::Path;

use mq_broker::offline::{Holds, Inspection, Queue};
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
    #[serde(rename = "folder")]
    pub directory: String,
    pub status: Status,
    pub has_catalog: bool,
    pub stopped_cleanly: bool,
    pub uncommitted_commits: u64,
    pub last_commit: u64,
    /// In hexadecimal; `None` if the catalog is unusable.
    pub digest: Option<String>,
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
    pub kind: &'static str,
    pub live: u64,
    pub delayed: u64,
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
    /// `None` if the messages cannot be counted.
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
        let queues = inspection.queues();
        let directory = inspection.path().display().to_string();
        let findings: Vec<_> = inspection
            .findings()
            .into_iter()
            .map(|finding| FindingLine::new(finding, inspection, &queues))
            .collect();
        let (status, remedy) = if findings.is_empty() {
            (Status::Healthy, None)
        } else {
            let quoted = shlex::try_quote(&directory).unwrap_or_default();
            (Status::Damaged, Some(format!("mq-fsck repair {quoted}")))
        };
        Self {
            status,
            has_catalog: inspection.has_catalog(),
            stopped_cleanly: inspection.stopped_cleanly(),
            uncommitted_commits: inspection.uncommitted(),
            last_commit: inspection.last_commit(),
            digest: inspection.digest().map(|digest| format!("{digest:016x}")),
            queues: queues.into_iter().map(QueueLine::from).collect(),
            findings,
            remedy,
            quarantine: None,
            compaction: None,
            directory,
        }
    }

    /// Keeps the findings, as the list of what was lost, and shows the queues and the digest as they are now.
    pub(crate) fn note_repair(&mut self, after: &Inspection<'_>, quarantine: &Path) {
        let mut after = Self::new(after);
        self.queues = after.queues;
        self.digest = after.digest;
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
    fn from(queue: Queue) -> Self {
        Self {
            kind: queue.kind(),
            vhost: queue.vhost,
            name: queue.name,
            live: queue.live,
            delayed: queue.delayed,
            dead: queue.dead,
            reclaimable_bytes: queue.stored.reclaimable_bytes,
            lost: queue.lost,
            damaged_files: queue.stored.damaged_files,
        }
    }
}

/// The name for a lane's records, and the text that says what else is lost with them.
fn words_for(holds: Holds) -> (&'static str, &'static str) {
    const RESEND: &str = "; no message, but a resend of such an id is taken again";
    match holds {
        Holds::Messages => ("message(s)", ""),
        Holds::DelayedMessages => ("delayed message(s)", ""),
        Holds::Ids => ("remembered id(s)", RESEND),
        Holds::PagesOfIds => ("page(s) of remembered ids", RESEND),
        Holds::Retries => (
            "retry time(s)",
            "; no message, but the queue's retries come at once",
        ),
        Holds::Expirations => (
            "expiry time(s)",
            "; no message, but one may stay past its TTL, undelivered, until it is at the head",
        ),
    }
}

impl FindingLine {
    fn new(finding: Finding, inspection: &Inspection<'_>, queues: &[Queue]) -> Self {
        let (cost, lost_messages) = match finding.cost {
            Cost::Nothing => ("nothing".to_owned(), Some(0)),
            Cost::Records {
                lane,
                positions,
                count,
            } => {
                let queue = queues.iter().find(|queue| queue.stored.id == lane.queue);
                let place = match queue.map(|queue| (queue.kind(), &queue.name, &queue.vhost)) {
                    Some((kind, name, Some(vhost))) => {
                        format!("{kind} '{name}' in virtual host '{vhost}'")
                    }
                    Some((kind, name, None)) => format!("{kind} '{name}'"),
                    None => "a deleted queue".to_owned(),
                };
                let holds = inspection.holds(lane.number);
                let (records, consequence) = words_for(holds);
                let cost = format!(
                    "{count} {records} of {place} (lane {}, positions {}..{}){consequence}",
                    lane.number, positions.start, positions.end
                );
                (cost, Some(if holds.are_messages() { count } else { 0 }))
            }
            Cost::Commits(count) => {
                let cost = format!(
                    "{count} commit(s): what they published is lost, and what they acknowledged comes back; their changes to the definitions may be undone"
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
