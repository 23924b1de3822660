//! Makes requests of the core and waits for their answers, over a connection that has no socket.

use std::collections::VecDeque;
use std::sync::Arc;

use mq_proto::amqp::{ReplyCode, Table};

use super::{ConnectionHandle, Driver};
use crate::core::{
    Administration, BrokerError, ChannelNumber, Client, Command, Core, Dialect, Event, EventKind,
    Peer, Request, Token,
};
use crate::definitions::{Grant, UserDefinition};

type Result<T> = std::result::Result<T, BrokerError>;

pub(crate) struct RequestSession {
    connection: ConnectionHandle,
    channel: ChannelNumber,
    events: VecDeque<Event>,
}

impl Driver {
    /// Makes a request on the broker's own behalf.
    pub(crate) async fn administer(self: &Arc<Self>, request: Administration<'_>) -> Result<()> {
        let user = Grant::internal(None).into_user("amq.broker");
        let mut session = RequestSession::new(self, &user, Peer::internal());
        session
            .request(Command::Administer(request.into()))
            .await
            .map(drop)
    }
}

impl RequestSession {
    pub(crate) fn new(driver: &Arc<Driver>, user: &UserDefinition, peer: Peer) -> Self {
        let client = Client {
            dialect: Dialect::Http,
            user: user.name.clone(),
            grant: user.grant.clone(),
            peer,
            vhost: None,
            max_channels: 1,
            heartbeat: None,
            properties: Table::new(),
        };
        Self {
            connection: driver.connect(client),
            channel: 0,
            events: VecDeque::new(),
        }
    }

    /// Later commands are for this channel.
    pub(crate) async fn open_channel(&mut self, vhost: &str) -> Result<()> {
        self.channel = 1;
        self.request(Command::OpenChannel { vhost }).await.map(drop)
    }

    /// Sends a command, and waits for its answer.
    pub(crate) async fn request(&mut self, command: Command<'_>) -> Result<EventKind> {
        self.send(command).await?;
        loop {
            match self.events.pop_front().map(|event| event.kind) {
                Some(answer @ (EventKind::Answered(..) | EventKind::Confirmed(..))) => {
                    return Ok(answer);
                }
                Some(
                    EventKind::Refused(_, error)
                    | EventKind::ChannelClosed(_, error)
                    | EventKind::ConnectionAborted(_, error),
                ) => {
                    return Err(error);
                }
                Some(_) => {}
                None => {
                    self.connection.output_ready().await;
                    self.collect();
                }
            }
        }
    }

    /// Sends a command, and waits only until the core has taken it.
    pub(crate) async fn send(&mut self, command: Command<'_>) -> Result<()> {
        let request = [Request {
            channel: self.channel,
            token: Token::default(),
            quiet: false,
            command,
        }];
        loop {
            let offer = |core: &mut Core| core.handle(self.connection.key(), &request, 0);
            let taken = self.connection.driver().step(offer) == 1;
            self.collect();
            if taken {
                return Ok(());
            }
            if let Some(EventKind::Blocked(reason)) = self.events.back().map(|event| &event.kind) {
                return Err(BrokerError::new(
                    ReplyCode::ResourceError,
                    format_args!("the broker is {reason}"),
                ));
            }
            self.connection.resumed().await;
        }
    }

    fn collect(&mut self) {
        let key = self.connection.key();
        let mut events = Vec::new();
        self.connection.driver().step(|core| {
            let taken = core.take_events(key, &mut events);
            core.note_written(key, taken);
        });
        self.events.extend(events);
    }
}
