//! Checks the flags against each other, and works out the names and numbers that follow from them.

use std::num::{NonZeroU32, NonZeroU64};
use std::ops::Range;
use std::time::Duration;

use mq_client::{MAX_MESSAGE_BYTES, Table};

use crate::cli::{Cli, Load, Operation, Routing, Shape};
use crate::error::{Error, Result};
use crate::resume_file;
use crate::transport::Target;

/// The prefix of every name that is declared. Nothing without this prefix is deleted.
pub(crate) const PREFIX: &str = "mq-bench.";
const DEFAULT_DURATION: Duration = Duration::from_secs(3);
const MOST_BINDINGS: usize = 10_000_000;
/// Order is tracked for each pair of a publisher and a subscription.
const MOST_PAIRS: usize = 100_000_000;

#[derive(Clone)]
pub(crate) struct Plan {
    pub(crate) target: Target,
    /// The exchange's name, which is also the prefix of each queue's name.
    pub(crate) name: String,
    pub(crate) load: Load,
    pub(crate) shape: Shape,
    pub(crate) queue_arguments: Table,
    /// For each publisher, the sequence numbers that wait in the queues. The publisher continues
    /// from the range's end.
    pub(crate) backlog: Vec<Range<u64>>,
}

impl Plan {
    pub(crate) fn new(cli: &Cli, target: Target) -> Result<Self> {
        let kind = cli.queue_type.as_deref();
        let kind = kind.map(|kind| ("x-queue-type".to_owned(), kind.into()));
        let mut queue_arguments = Table::default();
        for (name, value) in cli.queue_argument.iter().cloned().chain(kind) {
            queue_arguments.fields.retain(|field| field.name != name);
            queue_arguments = queue_arguments.with(name, value);
        }
        let checked = queue_arguments.check();
        checked.map_err(|cause| Error::Usage(format!("bad --queue-argument: {cause}")))?;
        let mut plan = Self {
            target,
            name: format!("{PREFIX}{:012x}", fastrand::u64(..1 << 48)),
            load: cli.load.clone(),
            shape: cli.shape.clone(),
            queue_arguments,
            backlog: Vec::new(),
        };
        if let Some(path) = &cli.resume {
            resume_file::resume(path, &mut plan)?;
        }
        plan.check(cli.keep.is_some() || cli.resume.is_some())?;
        plan.complete();
        Ok(plan)
    }

    fn check(&self, outlives_run: bool) -> Result<()> {
        let load = &self.load;
        let shape = &self.shape;
        let publishing = load.operation == Operation::Publish;
        let idle = load.publishers == 0;
        let delayed = shape.delay_ms.is_some();
        let paced = load.count.is_some() || load.duration.is_some() || load.rate.is_some();
        let settles = load.requeue > 0 || load.shuffle_acks > 0;
        let stocked = load.prefill > 0 || !self.backlog.is_empty();
        let writers = self.backlog.len().max(load.publishers.into());
        let mistakes = [
            (
                shape.min_delay_ms > shape.delay_ms.unwrap_or(0),
                "--min-delay needs a --delay that is at least as long",
            ),
            (
                idle && (!stocked || load.consumers == 0),
                "--publishers 0 needs consumers, and a backlog from --prefill or --resume",
            ),
            (
                idle && paced,
                "--count, --duration and --rate need publishers; --prefill sizes a backlog",
            ),
            (
                settles && load.prefetch == 0,
                "--requeue and --shuffle-acks need acks, which --prefetch 0 turns off",
            ),
            (
                load.shuffle_acks > load.prefetch,
                "--shuffle-acks cannot hold more deliveries than --prefetch allows",
            ),
            (
                !publishing && (stocked || delayed || settles || outlives_run),
                "--prefill, --delay, --requeue, --shuffle-acks, --keep and --resume \
                 need --operation publish",
            ),
            (
                load.operation == Operation::Request && (load.consumers == 0 || self.copies() > 1),
                "each request needs one answer: use consumers, and no fan-out",
            ),
            (
                shape.size as usize > MAX_MESSAGE_BYTES,
                "the size is over 128 MiB",
            ),
            (
                self.bindings() > MOST_BINDINGS,
                "--queues and --bindings are at most 10 million",
            ),
            (
                self.subscriptions() * writers > MOST_PAIRS,
                "--publishers times --queues, or times --consumers, is at most 100 million",
            ),
        ];
        let mistake = mistakes.into_iter().find(|(made, _)| *made);
        mistake.map_or(Ok(()), |(_, text)| Err(Error::Usage(text.into())))
    }

    /// Fills in what the flags leave open, so that the report shows what was really run.
    fn complete(&mut self) {
        let load = &mut self.load;
        if load.count.is_none() && load.publishers > 0 {
            load.duration.get_or_insert(DEFAULT_DURATION);
        }
        if load.operation != Operation::Publish {
            load.window = 0;
        }
        if !matches!(load.operation, Operation::Publish | Operation::Request) {
            load.consumers = 0;
        }
        if let (Operation::Declare, Some(clients)) =
            (load.operation, NonZeroU32::new(load.publishers.into()))
        {
            self.shape.queues = clients;
        }
        let writers = self.backlog.len().max(load.publishers.max(1).into());
        self.backlog.resize(writers, 0..0);
    }

    /// The untimed run that `--prefill` asks for.
    pub(crate) fn prefill(&self) -> Option<Self> {
        let count = NonZeroU64::new(self.load.prefill)?;
        let mut plan = self.clone();
        plan.load = Load {
            count: Some(count),
            duration: None,
            rate: None,
            batch: None,
            publishers: self.load.publishers.max(1),
            window: self.load.window.max(1000),
            consumers: 0,
            ..plan.load
        };
        Some(plan)
    }

    pub(crate) fn queues(&self) -> usize {
        self.shape.queues.get() as usize
    }

    pub(crate) fn queue(&self, index: usize) -> String {
        format!("{}.{index}", self.name)
    }

    /// Binding `n` leads to queue `n % queues`.
    pub(crate) fn bindings(&self) -> usize {
        (self.shape.bindings.get() as usize).next_multiple_of(self.queues())
    }

    /// The key that matches only this binding.
    pub(crate) fn routing_key(&self, binding: usize) -> String {
        format!("b{binding}.uk.stock.sold")
    }

    pub(crate) fn binding_key(&self, binding: usize) -> String {
        match self.shape.exchange {
            Routing::Topic => format!("b{binding}.*.stock.#"),
            Routing::Direct | Routing::Fanout => self.routing_key(binding),
        }
    }

    /// How many queues each message reaches.
    pub(crate) fn copies(&self) -> u64 {
        match self.shape.exchange {
            Routing::Fanout => self.queues() as u64,
            Routing::Direct | Routing::Topic => 1,
        }
    }

    fn subscriptions(&self) -> usize {
        self.queues().max(self.load.consumers.into())
    }

    /// The queues of one consumer. Each queue has a consumer, and each consumer a queue.
    pub(crate) fn queues_of(&self, consumer: u16) -> Vec<usize> {
        let mine = (consumer.into()..self.subscriptions()).step_by(self.load.consumers.into());
        mine.map(|place| place % self.queues()).collect()
    }

    /// The messages that wait in the queues at the start, counting copies as one.
    pub(crate) fn backlog_len(&self) -> u64 {
        let lengths = self.backlog.iter().map(|range| range.end - range.start);
        lengths.sum()
    }

    /// The longest that a healthy broker can leave every counter unchanged.
    pub(crate) fn stall_limit(&self) -> Duration {
        let delay = Duration::from_millis(self.shape.delay_ms.unwrap_or(0).into());
        let gap = self.load.rate.map(|n| Duration::from_secs(1) / n.get());
        self.target.timeout + delay + gap.unwrap_or_default()
    }
}
