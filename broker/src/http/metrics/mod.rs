//! Prometheus metrics, gathered when they are asked for. A node reports its own store, and the cluster
//! as it sees it. Only a node with a core has queues and connections to report.

mod clients;
mod cluster;
mod queues;
mod shovels;
mod store;

use std::fmt;
use std::time::SystemTime;

use axum::Extension;
use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::routing::get;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{
    DescriptorEncoder, EncodeLabelSet, NoLabelSet, prometheus_text, text,
};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

pub(super) use queues::HeadTimestamps;

use super::{ApiError, NodeCaller, NodeRoutes, Result, report};
use crate::alarms::{Alarm, Kind};
use crate::cluster::Report;
use crate::core::Role;
use crate::definitions::Grant;
use queues::CoreMetrics;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const PROMETHEUS: &str = "text/plain; version=0.0.4; charset=utf-8";

pub(super) fn routes() -> NodeRoutes {
    NodeRoutes::new().route("/metrics", get(scrape))
}

/// They need no login.
pub(super) fn open_routes() -> NodeRoutes {
    let for_anyone = async |State(state), Extension(peer), headers| {
        let user = Grant::internal(None).into_user("amq.metrics");
        scrape(NodeCaller { state, user, peer }, headers).await
    };
    NodeRoutes::new().route("/metrics", get(for_anyone))
}

async fn scrape(caller: NodeCaller, headers: HeaderMap) -> Result {
    let accepted = headers
        .get(header::ACCEPT)
        .and_then(|accepted| accepted.to_str().ok());
    let is_open_metrics =
        accepted.is_some_and(|accepted| accepted.contains("application/openmetrics-text"));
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
            certificate_expiry: caller
                .state
                .front
                .certificates
                .as_ref()
                .map(|one| one.expires()),
        }));
        let mut out = String::new();
        let encode = if is_open_metrics {
            text::encode
        } else {
            prometheus_text::encode
        };
        encode(&mut out, &registry)
            .map(|()| out.into_bytes())
            .map_err(ApiError::internal)
    };
    report::answer(
        &report::LISTS,
        if is_open_metrics {
            OPEN_METRICS
        } else {
            PROMETHEUS
        },
        make,
    )
    .await
}

struct Metrics {
    store: mq_storage::Statistics,
    cluster: Option<Report>,
    alarms: Vec<Alarm>,
    certificate_expiry: Option<SystemTime>,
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
        if let Some(Ok(expiry)) = self
            .certificate_expiry
            .map(|at| at.duration_since(SystemTime::UNIX_EPOCH))
        {
            encode_gauges(
                &mut out,
                [(
                    "mq_certificate_expiry_timestamp_seconds",
                    "When the certificate expires",
                    expiry.as_secs(),
                )],
            )?;
        }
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
