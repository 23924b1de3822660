//! Tells a publisher the outcomes of its messages, once their commit is reached.

use super::connection::Outcome;
use super::journal::{Ticket, Waiter};
use super::{ChannelKey, Confirmed, Core, EventKind, Feedback, Refusal, Token};

impl Core {
    /// Has a channel's next confirm wait for a commit.
    #[inline]
    pub(super) fn note_publish(&mut self, key: ChannelKey, ticket: Ticket) {
        let channel = &mut self.channels[key];
        let connection = &mut self.connections[channel.connection];
        for last in [
            &mut channel.published,
            &mut connection.published,
            &mut connection.written,
        ] {
            *last = ticket.max(*last);
        }
    }

    #[inline]
    pub(super) fn report(
        &mut self,
        key: ChannelKey,
        feedback: Feedback,
        not_stored: Option<Refusal>,
    ) {
        if feedback.confirm {
            self.channels[key].unreported.add(not_stored);
        }
    }

    pub(super) fn confirm(&mut self, key: ChannelKey, token: Token) -> Outcome {
        let channel = &mut self.channels[key];
        let earlier = channel.unreported.earlier + u64::from(channel.unreported.count);
        let confirmed = std::mem::replace(
            &mut channel.unreported,
            Confirmed {
                earlier,
                ..Confirmed::default()
            },
        );
        channel
            .confirms
            .push_back((channel.published, token, confirmed));
        if self.journal.is_reached(channel.published) {
            self.release_confirms(key);
        } else {
            self.journal
                .wait_for(channel.published, Waiter::Confirms(key));
        }
        Outcome::Pending
    }

    pub(super) fn release_confirms(&mut self, key: ChannelKey) {
        while let Some(channel) = self.channels.get_mut(key)
            && let Some((_, token, confirmed)) = channel
                .confirms
                .pop_front_if(|(ticket, ..)| self.journal.is_reached(*ticket))
        {
            self.emit_on(key, EventKind::Confirmed(token, confirmed));
        }
    }
}
