//! A report as text for a terminal.

use std::io::{self, Write};

use bytesize::ByteSize;
use comfy_table::{CellAlignment, Table, presets};
use mq_tools::terminal::escape;

use crate::report::{QueueLine, Report, Status};

pub(crate) fn write(report: &Report, out: &mut impl Write) -> io::Result<()> {
    if !report.queues.is_empty() {
        writeln!(out, "{}\n", table(report).trim_fmt())?;
    }
    let mut line = |text: String| writeln!(out, "{}", escape(&text));
    for finding in &report.findings {
        line(format!(
            "{}, offset {}: {}",
            finding.file, finding.offset, finding.problem
        ))?;
        line(format!("  cost: {}", finding.cost))?;
    }
    if let Some(done) = &report.compaction {
        let [freed, before, after] =
            [done.reclaimed_bytes, done.bytes_before, done.bytes_after].map(ByteSize);
        line(format!(
            "Reclaimed {freed}: the queue files took {before}, and now take {after}."
        ))?;
    }
    if let Some(quarantine) = &report.quarantine {
        line(format!("The damaged bytes are saved in {quarantine}."))?;
    }
    if report.uncommitted_commits > 0 {
        line(format!(
            "{} commit(s) are not known to be committed, and are not applied.",
            report.uncommitted_commits
        ))?;
    }
    if let Some(digest) = &report.digest {
        line(format!("Digest of the queues and definitions: {digest}"))?;
    }
    let verdict = match report.status {
        Status::Healthy if report.stopped_cleanly => "is healthy.".to_owned(),
        Status::Healthy => {
            "is healthy. It was not stopped cleanly, which the next start deals with.".to_owned()
        }
        Status::Repaired => "has been repaired, and is healthy.".to_owned(),
        Status::Damaged => format!(
            "is damaged. Run: {}",
            report.remedy.as_deref().unwrap_or_default()
        ),
    };
    line(format!("{} {verdict}", report.directory))
}

fn table(report: &Report) -> Table {
    let unused = usize::from(!report.has_catalog);
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(
        &[
            "VHOST",
            "QUEUE",
            "LIVE",
            "DELAYED",
            "DEAD",
            "RECLAIMABLE",
            "DAMAGE",
        ][unused..],
    );
    for queue in &report.queues {
        let cells = [
            escape(queue.vhost.as_deref().unwrap_or_default()),
            match queue.kind {
                "queue" => escape(&queue.name),
                kind => format!("{} ({kind})", escape(&queue.name)),
            },
            queue.live.to_string(),
            queue.delayed.to_string(),
            queue.dead.to_string(),
            ByteSize(queue.reclaimable_bytes).to_string(),
            damage(queue),
        ];
        table.add_row(&cells[unused..]);
    }
    for column in table.column_iter_mut().skip(2 - unused).take(4) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    table
}

fn damage(queue: &QueueLine) -> String {
    match (queue.lost, queue.damaged_files) {
        (0, 0) => "-".to_owned(),
        (0, files) => format!("{files} file(s)"),
        (lost, 0) => format!("{lost} lost"),
        (lost, files) => format!("{lost} lost, {files} file(s)"),
    }
}
