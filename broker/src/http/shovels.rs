//! Says what the shovels are doing, and restarts or deletes one. They are defined as parameters.

use axum::routing::{delete, get};
use serde_json::{Value, json};

use super::{ApiError, Caller, Listing, Names, Result, Routes, one, put};
use crate::core::Role;
use crate::definitions::{Component, ParameterDefinition, ParameterKey, Shovel};

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/shovels", get(list))
        .route("/shovels/{vhost}", get(list))
        .route("/shovels/vhost/{vhost}/{name}", get(show).delete(remove))
        .route("/shovels/vhost/{vhost}/{name}/restart", delete(restart))
}

fn key(names: &[String]) -> ParameterKey {
    ParameterKey::new(Component::Shovel, [&names[0], "", &names[1]])
}

fn rows(caller: &Caller, vhost: Option<&String>) -> Result<Vec<Value>> {
    let driver = &caller.app.driver;
    let describe = |ParameterDefinition { key, value }| {
        let mut row = json!(driver.shovels().status(&key));
        for (field, text) in [
            ("name", &*key.name),
            ("vhost", &key.vhost),
            ("type", "dynamic"),
            ("node", driver.node().name()),
            ("src_protocol", "amqp091"),
            ("dest_protocol", "amqp091"),
        ] {
            row[field] = text.into();
        }
        let shown = Shovel::without_secrets(value);
        for field in [
            "src-uri",
            "src-queue",
            "src-exchange",
            "src-exchange-key",
            "dest-uri",
            "dest-queue",
            "dest-exchange",
            "dest-exchange-key",
        ] {
            if let Some(value) = shown.get(field) {
                row[field.replace('-', "_")] = value.get(0).unwrap_or(value).clone();
            }
        }
        row
    };
    Ok(caller
        .parameters(Component::Shovel, vhost)?
        .map(describe)
        .collect())
}

async fn list(caller: Caller, Names(names): Names, listing: Listing) -> Result {
    listing
        .answer_with(move || rows(&caller, names.first()))
        .await
}

async fn show(caller: Caller, Names(names): Names, listing: Listing) -> Result {
    let find = move || {
        one(
            rows(&caller, names.first())?
                .into_iter()
                .filter(|row| row["name"] == names[1]),
            "such shovel",
        )
    };
    listing.answer_one_with(find).await
}

async fn remove(caller: Caller, Names(names): Names) -> Result {
    caller.delete_parameter(key(&names)).await
}

async fn restart(caller: Caller, Names(names): Names) -> Result {
    caller.require(Role::Administrator)?;
    caller
        .parameter(&key(&names))
        .ok_or_else(|| ApiError::not_found("such shovel"))?;
    caller.app.driver.shovels().restart(&key(&names));
    Ok(put(true))
}
