//! Lists, creates and deletes bindings.

use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use mq_proto::amqp::Table;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64;

use super::{ApiError, Body, Caller, Listing, Names, Result, Routes, Row, one, report};
use crate::core::{Bind, Command, Core, QueueView};
use crate::definitions::{BindingDefinition, DestinationType, table};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/bindings", get(list))
        .route("/bindings/{vhost}", get(list))
        .route(
            "/bindings/{vhost}/e/{exchange}/{kind}/{destination}",
            get(list_between).post(bind),
        )
        .route(
            "/bindings/{vhost}/e/{exchange}/{kind}/{destination}/{other}",
            get(show).delete(unbind),
        )
        .route("/exchanges/{vhost}/{exchange}/bindings/source", get(list))
        .route(
            "/exchanges/{vhost}/{exchange}/bindings/destination",
            get(list_to_exchange),
        )
        .route("/queues/{vhost}/{queue}/bindings", get(list_to_queue))
}

#[derive(Serialize)]
struct Binding {
    #[serde(flatten)]
    definition: BindingDefinition,
    /// Identifies the binding among those with the same source and destination.
    properties_key: String,
}

impl From<BindingDefinition> for Binding {
    fn from(definition: BindingDefinition) -> Self {
        let key = utf8_percent_encode(&definition.routing_key, ESCAPED)
            .to_string()
            .replace("%20", "+");
        let properties_key = if !definition.arguments.is_empty() {
            let mut arguments = table::to_json(&definition.arguments);
            arguments.sort_all_objects();
            format!("{key}~{:016x}", xxh3_64(arguments.to_string().as_bytes()))
        } else if definition.routing_key.is_empty() {
            "~".to_owned()
        } else {
            key
        };
        Self {
            definition,
            properties_key,
        }
    }
}

impl Row for Binding {
    fn key(&self) -> (&str, &str) {
        (&self.definition.vhost, &self.definition.source)
    }

    fn terms(&self) -> &str {
        &self.definition.destination
    }
}

async fn answer(
    listing: Listing,
    find: impl FnOnce() -> Result<Vec<BindingDefinition>> + Send + 'static,
) -> Result {
    let sorted = move || {
        let mut bindings = find()?;
        bindings.sort_unstable_by(|one, other| {
            (&one.destination, &one.routing_key).cmp(&(&other.destination, &other.routing_key))
        });
        Ok(bindings.into_iter().map(Binding::from))
    };
    listing.answer_with(sorted).await
}

/// Each queue is bound to the default exchange by its own name.
fn implicit(caller: &Caller, queues: &[String]) -> Result<Vec<BindingDefinition>> {
    let queues = caller.scan(queues, Core::scan_queues)?;
    let bindings = queues.map(|QueueView { definition, .. }| BindingDefinition {
        source: "".into(),
        vhost: definition.vhost,
        routing_key: definition.name.to_string(),
        destination: definition.name,
        destination_type: DestinationType::Queue,
        arguments: Table::new(),
    });
    Ok(bindings.collect())
}

/// The bindings to the queue or the exchange that `names` name.
fn leading_to(
    caller: &Caller,
    names: &[String],
    kind: DestinationType,
) -> Result<Vec<BindingDefinition>> {
    let mut bindings: Vec<_> = caller
        .scan(names, |core, scope| core.scan_bindings_to(scope, kind))?
        .collect();
    if kind == DestinationType::Queue {
        bindings.extend(implicit(caller, names)?);
    }
    Ok(bindings)
}

/// Lists the bindings from all exchanges, from those of one virtual host, or from one exchange.
async fn list(caller: Caller, Names(names): Names, listing: Listing) -> Result {
    let find = move || {
        let mut bindings: Vec<_> = caller.scan(&names, Core::scan_bindings_from)?.collect();
        if names.get(1).is_none_or(String::is_empty) {
            bindings.extend(implicit(&caller, &names[..names.len().min(1)])?);
        }
        Ok(bindings)
    };
    answer(listing, find).await
}

async fn list_to_exchange(caller: Caller, Names(names): Names, listing: Listing) -> Result {
    let find = move || leading_to(&caller, &names, DestinationType::Exchange);
    answer(listing, find).await
}

async fn list_to_queue(caller: Caller, Names(names): Names, listing: Listing) -> Result {
    let find = move || leading_to(&caller, &names, DestinationType::Queue);
    answer(listing, find).await
}

/// `names` are the virtual host, the source, `q` or `e`, and the destination.
fn between(caller: &Caller, names: &[String]) -> Result<Vec<BindingDefinition>> {
    let kind = serde_json::from_value(names[2].as_str().into())
        .map_err(|_| ApiError::not_found("such path"))?;
    let destination = [names[0].clone(), names[3].clone()];
    let mut bindings = leading_to(caller, &destination, kind)?;
    bindings.retain(|binding| *binding.source == names[1]);
    Ok(bindings)
}

fn find(caller: &Caller, names: &[String]) -> Result<Binding> {
    // Clients differ on whether they escape the key once more for the path. One binding's routing key
    // can be another's properties key, and then the latter is meant.
    let (exact, others): (Vec<_>, Vec<_>) = between(caller, names)?
        .into_iter()
        .map(Binding::from)
        .partition(|binding| binding.properties_key == names[4]);
    let unescaped = others.into_iter().filter(|Binding { definition, .. }| {
        definition.arguments.is_empty() && definition.routing_key == names[4]
    });
    one(exact.into_iter().chain(unescaped), "such binding")
}

async fn list_between(caller: Caller, Names(names): Names, listing: Listing) -> Result {
    answer(listing, move || between(&caller, &names)).await
}

async fn show(caller: Caller, Names(names): Names, listing: Listing) -> Result {
    listing.answer_one_with(move || find(&caller, &names)).await
}

async fn bind(caller: Caller, Names(names): Names, body: Body) -> Result {
    let fields = ["vhost", "source", "destination_type", "destination"];
    let binding: BindingDefinition = body.parse(&fields, &names)?;
    mq_proto::native::check_name("the routing key", &binding.routing_key)
        .map_err(ApiError::bad_request)?;
    let command = Command::Bind(Bind::from(&binding).into());
    caller.run(&binding.vhost, command).await?;
    let key = Binding::from(binding).properties_key;
    let location = format!(
        "{}/{}",
        utf8_percent_encode(&names[3], ESCAPED),
        utf8_percent_encode(&key, ESCAPED)
    );
    Ok((StatusCode::CREATED, [(header::LOCATION, location)]).into_response())
}

async fn unbind(caller: Caller, Names(names): Names) -> Result {
    let searcher = caller.clone();
    let found = report::search(move || find(&searcher, &names)).await?;
    let command = Command::Unbind(Bind::from(&found.definition).into());
    caller.run(&found.definition.vhost, command).await
}
