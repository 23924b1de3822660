//! Lists, creates and deletes virtual hosts.

use axum::routing::get;
use foldhash::HashMap;
use serde::Serialize;
use serde_json::json;

use super::figures::{Depth, MessageStats, OF_CLIENTS, Outflow};
use super::samples::Window;
use super::{Body, Caller, Listing, Names, Query, Result, Routes, Row, one, put};
use crate::core::{Administration, Core, Role, Subject};
use crate::definitions::VhostDefinition;

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/vhosts", get(list))
        .route("/vhosts/{vhost}", get(show).put(declare).delete(remove))
}

#[derive(Serialize)]
struct Vhost {
    #[serde(flatten)]
    definition: VhostDefinition,
    #[serde(flatten)]
    depth: Depth,
    message_stats: MessageStats,
    account: Outflow,
    #[serde(skip)]
    subject: Subject,
}

impl Row for Vhost {
    fn key(&self) -> (&str, &str) {
        ("", &self.definition.name)
    }
}

fn vhosts(caller: &Caller, names: &[String]) -> Result<Vec<Vhost>> {
    let (vhosts, accounts, now) = caller.view(names, |core, scope| {
        Ok((core.view_vhosts(scope)?, core.accounts(scope)?, core.now()))
    })?;
    let mut depths = HashMap::<_, Depth>::default();
    for queue in caller.scan(names, Core::scan_queues)? {
        let vhost = queue.definition.vhost.clone();
        depths.entry(vhost).or_default().add(&queue.stats);
    }
    let rows = vhosts
        .into_iter()
        .zip(accounts)
        .map(|(definition, (key, account))| Vhost {
            depth: depths.remove(&definition.name).unwrap_or_default(),
            message_stats: MessageStats(OF_CLIENTS, account.meter(), now),
            account: Outflow::of([&account]),
            subject: Subject::Vhost(key),
            definition,
        });
    Ok(rows.collect())
}

async fn list(caller: Caller, listing: Listing) -> Result {
    listing.answer_with(move || vhosts(&caller, &[])).await
}

async fn show(
    caller: Caller,
    Names(names): Names,
    Query(window): Query<Window>,
    listing: Listing,
) -> Result {
    let find = move || {
        let vhost = one(vhosts(&caller, &names)?, "such vhost")?;
        let mut answer = json!(vhost);
        window.add(&caller, &[vhost.subject], &mut answer, "")?;
        Ok(answer)
    };
    listing.answer_one_with(find).await
}

async fn declare(caller: Caller, Names(names): Names, body: Body) -> Result {
    let existed = caller.app.driver.view(|core| core.has_vhost(&names[0]));
    let request = Administration::PutVhost(body.parse(&["name"], &names)?);
    caller.administer(request).await?;
    Ok(put(existed))
}

async fn remove(caller: Caller, Names(names): Names) -> Result {
    caller.require(Role::Administrator)?;
    caller.view(&names, Core::view_vhosts)?;
    let request = Administration::DeleteVhost(&names[0]);
    caller.administer(request).await
}
