//! The greeting that opens each link, in which both ends check who the other is.

use std::io;
use std::time::Duration;

use super::link::{self, Link, within};
use super::local::{Exit, Local};
use super::wire::{Hello, NodeId, Preamble, Purpose, Versions};

/// How long it may take to connect and greet. A lost SYN would take a second to be sent again.
const CONNECT_TIME: Duration = Duration::from_millis(900);

impl Versions {
    /// Fails unless the node of this name speaks the version that a cluster uses, which is 0 if there is
    /// no cluster yet.
    pub(super) fn check(self, name: &str, used: u32) -> Result<(), String> {
        let Self { oldest, newest } = self;
        if newest < used {
            return Err(format!(
                "node {name} is too old: it speaks the cluster's protocol up to version {newest}, and its peers need version {used}; upgrade it"
            ));
        }
        if (1..oldest).contains(&used) {
            return Err(format!(
                "node {name} is too new: it speaks the cluster's protocol from version {oldest}, and the cluster uses version {used}; first upgrade all nodes to a release that speaks both"
            ));
        }
        Ok(())
    }
}

impl Local {
    /// Opens a link to a peer. With `id`, the peer must have that id.
    pub(super) async fn dial(
        &self,
        name: &str,
        id: Option<NodeId>,
        purpose: Purpose,
        client: Option<Preamble>,
    ) -> io::Result<Link> {
        let address = self.peers.borrow().address(name).map(str::to_owned);
        let address = address.ok_or_else(|| io::Error::other("it has not answered yet"))?;
        let (link, answer) = self.dial_at(&address, name, purpose, client).await?;
        if id.is_some_and(|id| id != answer.id) {
            return Err(io::Error::other("it has a new id"));
        }
        Ok(link)
    }

    /// Opens a link to the node of this name at this address, and also returns its greeting.
    pub(super) async fn dial_at(
        &self,
        address: &str,
        name: &str,
        purpose: Purpose,
        client: Option<Preamble>,
    ) -> io::Result<(Link, Hello)> {
        within(CONNECT_TIME, async {
            let mut link = self.platform.connect(address).await?;
            let hello = Hello {
                purpose: purpose.into(),
                client,
                ..self.hello_to(name)
            };
            let answer: Hello = link::call(&mut link, &hello, CONNECT_TIME).await?;
            self.notice_fence(&answer);
            if let Some(refusal) = &answer.refusal {
                return Err(io::Error::other(format!("it answers: {refusal}")));
            }
            self.check(&answer).map_err(io::Error::other)?;
            Ok((link, answer))
        })
        .await
    }

    /// Takes a peer's greeting, and answers it. `refuse` may have a reason to turn the link down.
    pub(super) async fn greet(
        &self,
        link: &mut Link,
        refuse: impl FnOnce(&Hello) -> Option<String>,
    ) -> io::Result<Hello> {
        let hello: Hello = within(CONNECT_TIME, link::receive(link)).await?;
        self.notice_fence(&hello);
        let checked = self.check(&hello);
        self.peers
            .send_if_modified(|peers| checked.is_ok() && peers.greet(&hello.name, hello.run));
        let refusal = checked.err().or_else(|| refuse(&hello));
        let answer = Hello {
            refusal: refusal.clone(),
            ..self.hello_to(&hello.name)
        };
        link::send(link, &answer).await?;
        refusal.map_or(Ok(hello), |refusal| Err(io::Error::other(refusal)))
    }

    fn hello_to(&self, name: &str) -> Hello {
        Hello {
            versions: self.platform.versions(),
            cluster: self.cluster(),
            name: self.name.clone(),
            id: self.id,
            run: self.run,
            to: name.to_owned(),
            seen: self.identity.counters(name).seen,
            members: self.members_to_share(),
            ..Hello::default()
        }
    }

    fn notice_fence(&self, hello: &Hello) {
        if hello.members.replaces != 0 && hello.members.replaces == self.cluster() {
            _ = self.fenced.set(());
        }
    }

    /// Learns the members from a greeting that passes.
    fn check(&self, hello: &Hello) -> Result<(), String> {
        let Hello { name, to, .. } = hello;
        let own = &self.name;
        if to != own {
            return Err(format!("this is node {own}, not {to:?}"));
        }
        if ![0, self.cluster()].contains(&hello.cluster) && self.cluster() != 0 {
            return Err(format!(
                "nodes {own} and {name} have the data of different clusters"
            ));
        }
        self.check_versions(hello)?;
        self.check_unique(hello)?;
        if hello.seen.id == self.id && hello.seen.value > self.identity.counters(name).own {
            let reason = format!(
                "node {name} knows a later state of node {own} than its data directory holds"
            );
            self.exit(Exit::Rebuild(reason.clone()));
            return Err(reason);
        }
        self.learn(&hello.members);
        Ok(())
    }

    fn check_versions(&self, hello: &Hello) -> Result<(), String> {
        let own = self.platform.versions();
        let used = match self
            .members_to_share()
            .version()
            .max(hello.members.version())
        {
            0 => own.oldest.max(hello.versions.oldest),
            used => used,
        };
        own.check(&self.name, used)?;
        hello.versions.check(&hello.name, used)
    }

    /// A name belongs to whoever answers at that name's address.
    fn check_unique(&self, Hello { name, run, .. }: &Hello) -> Result<(), String> {
        let peers = self.peers.borrow();
        let other = match peers.run(name) {
            _ if *name == self.name => "this one",
            Some(linked) if linked != *run => peers.address(name).unwrap_or_default(),
            _ => return Ok(()),
        };
        Err(format!("two nodes are named {name}; the other is {other}"))
    }
}
