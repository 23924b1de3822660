//! Prometheus metrics, gathered when they are asked for. A node reports its own store, and the cluster
//! as it sees it. Only a node with a core has queues and connections to report.

mod clients;
mod cluster;
mod queues;
mod store;

use std::fmt;

use axum::routing::get;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeLabelSet, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

pub(super) use queues::HeadTimestamps;

use super::{ApiError, NodeCaller, NodeRoutes, Result, report};
use crate::alarms::{Alarm, Kind};
use crate::cluster::Report;
use crate::core::Role;
use queues::CoreMetrics;

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) fn routes() -> NodeRoutes {
    NodeRoutes::new().route("/metrics", get(scrape))
}

async fn scrape(caller: NodeCaller) -> Result {
    caller.require(Role::Monitoring)?;
    let make = move || {
        let core = caller
            .with_core()
            .map(|caller| CoreMetrics::gather(&caller));
        let mut registry = Registry::default();
        registry.register_collector(Box::new(Metrics {
            core: core.transpose()?,
            store: caller.state.node.store().statistics()?,
            cluster: caller.state.report(),
            alarms: caller.state.alarms()?,
        }));
        let mut out = String::new();
        text::encode(&mut out, &registry)
            .map(|()| out.into_bytes())
            .map_err(ApiError::internal)
    };
    report::answer(&report::LISTS, CONTENT_TYPE, make).await
}

struct Metrics {
    store: mq_storage::Statistics,
    cluster: Option<Report>,
    alarms: Vec<Alarm>,
    core: Option<CoreMetrics>,
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Metrics").finish_non_exhaustive()
    }
}

impl Collector for Metrics {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        store::encode(&self.store, &mut out)?;
        let is_raised = |kind| self.alarms.iter().any(|alarm| alarm.kind == kind);
        let alarms = Kind::ALL.map(|kind| ([("kind", kind.name())], f64::from(is_raised(kind))));
        encode_family(&mut out, "mq_alarm", "1 while the alarm lasts", alarms)?;
        self.cluster
            .iter()
            .try_for_each(|report| cluster::encode(report, &mut out))?;
        self.core.iter().try_for_each(|core| core.encode(&mut out))
    }
}

/// Each is a name, its help, and its value.
fn encode_gauges<const N: usize>(
    out: &mut DescriptorEncoder<'_>,
    gauges: [(&str, &str, u64); N],
) -> fmt::Result {
    gauges.into_iter().try_for_each(|(name, help, value)| {
        out.encode_descriptor(name, help, None, MetricType::Gauge)?
            .encode_gauge(&(value as f64))
    })
}

/// Gauges with labels.
fn encode_family<L: EncodeLabelSet>(
    out: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    series: impl IntoIterator<Item = (L, f64)>,
) -> fmt::Result {
    let mut family = out.encode_descriptor(name, help, None, MetricType::Gauge)?;
    series
        .into_iter()
        .try_for_each(|(labels, value)| family.encode_family(&labels)?.encode_gauge(&value))
}

/// Counters with labels.
fn encode_counters<L: EncodeLabelSet>(
    out: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    series: impl IntoIterator<Item = (L, u64)>,
) -> fmt::Result {
    let mut family = out.encode_descriptor(name, help, None, MetricType::Counter)?;
    series.into_iter().try_for_each(|(labels, value)| {
        family
            .encode_family(&labels)?
            .encode_counter::<NoLabelSet, _, u64>(&value, None)
    })
}
