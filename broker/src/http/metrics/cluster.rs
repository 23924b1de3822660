//! The metrics of the cluster, as this node sees it.

use std::fmt;

use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;

use super::encode_gauges;
use crate::cluster::{Figures, NodeReport, Report};

pub(super) fn encode(report: &Report, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
    let is_leader = report.leader.as_ref() == Some(&report.node);
    let gauges = [
        (
            "mq_cluster_has_leader",
            "1 while this node can serve clients",
            report.leader.is_some().into(),
        ),
        (
            "mq_cluster_is_leader",
            "1 while this node leads",
            is_leader.into(),
        ),
        (
            "mq_cluster_term",
            "The Raft term, which rises with each election",
            report.term,
        ),
        (
            "mq_cluster_voters",
            "The nodes that have a vote",
            report.voters as u64,
        ),
        (
            "mq_cluster_tolerated_failures",
            "How many more voters may fail",
            report.tolerated_failures.max(0) as u64,
        ),
        (
            "mq_cluster_protocol_version",
            "The version of the protocol between the nodes",
            report.protocol_version.into(),
        ),
    ];
    encode_gauges(out, gauges)?;

    let mut info = out.encode_descriptor(
        "mq_node_info",
        "Always 1; its labels describe a node",
        None,
        MetricType::Gauge,
    )?;
    for node in &report.nodes {
        let version = node.figures.as_ref().map_or("", |figures| &figures.version);
        let labels = [
            ("node", &node.name[..]),
            ("role", node.role),
            ("version", version),
        ];
        info.encode_family(&labels)?.encode_gauge(&1.0)?;
    }

    let mut gauge = |name, help, value: &dyn Fn(&NodeReport) -> Option<f64>| {
        let series = report
            .nodes
            .iter()
            .filter_map(|node| Some(([("node", &node.name[..])], value(node)?)));
        super::encode_family(out, name, help, series)
    };
    gauge("mq_node_up", "1 while this node hears it", &|node| {
        Some(node.figures.is_some().into())
    })?;
    gauge(
        "mq_node_ready",
        "1 while it is a voter that has caught up",
        &|node| Some(node.ready.into()),
    )?;
    let mut figure = |name, help, value: fn(&Figures) -> Option<f64>| {
        gauge(name, help, &|node| value(node.figures.as_ref()?))
    };
    figure(
        "mq_node_lag_entries",
        "Entries of the leader's log that it lacks",
        |node| Some(node.lag_entries as f64),
    )?;
    figure(
        "mq_node_disk_free_bytes",
        "Free space on its disk",
        |node| Some(node.disk_free as f64),
    )?;
    figure(
        "mq_node_clock_skew_seconds",
        "How far its clock is ahead of this node's",
        |node| Some(node.clock_skew_ms as f64 / 1000.0),
    )?;
    figure(
        "mq_node_rebuild_ratio",
        "The part of a snapshot that it has received",
        |node| {
            let progress = node.rebuild?;
            Some(progress.received_bytes as f64 / progress.total_bytes.max(1) as f64)
        },
    )
}
