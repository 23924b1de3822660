//! Lists, sets and deletes parameters: those of virtual hosts, operator policies, and global ones.

use axum::Json;
use axum::routing::get;
use serde_json::{Map, Value, json};

use super::definitions_file::FILE_HASH;
use super::{ApiError, Body, Caller, Listing, Names, Result, Routes, limits, one, put};
use crate::core::{Administration, Core, Role};
use crate::definitions::{Component, ParameterDefinition, ParameterKey, Shovel};

const CLUSTER_NAME: &str = "cluster_name";
/// The components that RabbitMQ lists as the parameters of virtual hosts.
pub(super) const OF_VHOSTS: [Component; 3] = [
    Component::OperatorPolicy,
    Component::VhostLimit,
    Component::Shovel,
];

pub(super) fn routes() -> Routes {
    Routes::new()
        .route("/parameters", get(list))
        .route("/parameters/{component}", get(list))
        .route("/parameters/{component}/{vhost}", get(list))
        .route(
            "/parameters/{component}/{vhost}/{name}",
            get(show).put(set).delete(remove),
        )
        .route("/operator-policies", get(list_policies))
        .route("/operator-policies/{vhost}", get(list_policies))
        .route(
            "/operator-policies/{vhost}/{name}",
            get(show_policy).put(set_policy).delete(remove_policy),
        )
        .route("/global-parameters", get(list_global))
        .route(
            "/global-parameters/{name}",
            get(show_global).put(set_global).delete(remove_global),
        )
        .route(
            "/cluster-name",
            get(show_cluster_name).put(set_cluster_name),
        )
}

impl Caller {
    /// Those of one virtual host, or of all that the caller sees. Call it on the blocking pool.
    pub(super) fn parameters(
        &self,
        component: Component,
        vhost: Option<&String>,
    ) -> Result<impl Iterator<Item = ParameterDefinition> + use<>> {
        let names = Vec::from_iter(vhost.cloned());
        let scan = self.scan(&names, |core, scope| core.scan_parameters(scope, component))?;
        Ok(Vec::from_iter(scan).into_iter())
    }

    /// Whoever asks.
    pub(super) fn parameter(&self, key: &ParameterKey) -> Option<Value> {
        self.app
            .driver
            .view(|core: &Core| core.parameter(key).cloned())
    }

    pub(super) async fn put_parameter(&self, definition: ParameterDefinition) -> Result {
        self.require(Role::Administrator)?;
        let existed = self.parameter(&definition.key).is_some();
        self.administer_with(|| Ok(Administration::put_parameter(definition)?))
            .await?;
        Ok(put(existed))
    }

    pub(super) async fn delete_parameter(&self, key: ParameterKey) -> Result {
        self.administer(Administration::DeleteParameter(key)).await
    }

    pub(super) fn cluster_name(&self) -> Value {
        self.parameter(&global(CLUSTER_NAME))
            .filter(Value::is_string)
            .unwrap_or("mq".into())
    }
}

/// What a parameter in RabbitMQ's form stands for.
pub(super) fn definitions_of(
    component: &str,
    vhost: &str,
    name: &str,
    value: Value,
) -> Result<Vec<ParameterDefinition>> {
    match Component::named(component).filter(|component| OF_VHOSTS.contains(component)) {
        Some(Component::VhostLimit) => limits::split(Component::VhostLimit, vhost, value),
        Some(component) => Ok(vec![
            ParameterKey::new(component, [vhost, "", name]).with(value),
        ]),
        None => Err(ApiError::bad_request(format_args!(
            "not supported: the {component} parameter '{name}' in vhost '{vhost}'"
        ))),
    }
}

/// A component's parameters in RabbitMQ's form, with their secrets.
pub(super) fn rows(
    caller: &Caller,
    component: Component,
    vhost: Option<&String>,
) -> Result<Vec<Value>> {
    let row = |vhost: &str, name: &str, value: Value| json!({ "vhost": vhost, "component": component.name(), "name": name, "value": value });
    let all = caller.parameters(component, vhost)?;
    Ok(match component {
        Component::VhostLimit => limits::by_owner(all)
            .into_iter()
            .map(|(vhost, limits)| row(&vhost, "limits", limits.into()))
            .collect(),
        _ => all
            .map(|one| row(&one.key.vhost, &one.key.name, one.value))
            .collect(),
    })
}

/// `names` are a component, a virtual host and a name, or fewer.
fn listed(caller: &Caller, names: &[String]) -> Result<Vec<Value>> {
    caller.require(Role::Policymaker)?;
    let mut listed = Vec::new();
    for component in OF_VHOSTS
        .into_iter()
        .filter(|one| names.first().is_none_or(|name| name == one.name()))
    {
        for mut row in rows(caller, component, names.get(1))? {
            row["value"] = Shovel::without_secrets(row["value"].take());
            listed.extend(
                Some(row).filter(|row| names.get(2).is_none_or(|name| row["name"] == *name)),
            );
        }
    }
    Ok(listed)
}

async fn list(caller: Caller, Names(names): Names, listing: Listing) -> Result {
    listing.answer_with(move || listed(&caller, &names)).await
}

async fn show(caller: Caller, Names(names): Names, listing: Listing) -> Result {
    listing
        .answer_one_with(move || one(listed(&caller, &names)?, "such parameter"))
        .await
}

pub(super) fn value_in(Body(mut body): Body) -> Result<Value> {
    body.remove("value")
        .ok_or_else(|| ApiError::bad_request("missing field `value`"))
}

async fn set(caller: Caller, Names(names): Names, body: Body) -> Result {
    caller.require(Role::Administrator)?;
    let definitions = definitions_of(&names[0], &names[1], &names[2], value_in(body)?)?;
    if names[0] == Component::VhostLimit.name() {
        return limits::replace(&caller, &names[1], definitions).await;
    }
    caller.put_parameter(one(definitions, "parameter")?).await
}

async fn remove(caller: Caller, Names(names): Names) -> Result {
    match Component::named(&names[0]).filter(|component| OF_VHOSTS.contains(component)) {
        Some(Component::VhostLimit) => limits::replace(&caller, &names[1], Vec::new()).await,
        Some(component) => {
            caller
                .delete_parameter(ParameterKey::new(component, [&names[1], "", &names[2]]))
                .await
        }
        None => Err(ApiError::not_found("such parameter")),
    }
}

fn policy_key(names: &[String]) -> ParameterKey {
    ParameterKey::new(Component::OperatorPolicy, [&names[0], "", &names[1]])
}

fn policies(caller: &Caller, names: &[String]) -> Result<Vec<Value>> {
    let all = caller.parameters(Component::OperatorPolicy, names.first())?;
    let named = all.filter(|one| names.get(1).is_none_or(|name| *one.key.name == *name));
    let describe = |ParameterDefinition { key, mut value }| {
        (value["vhost"], value["name"]) = (json!(key.vhost), json!(key.name));
        value
    };
    Ok(named.map(describe).collect())
}

async fn list_policies(caller: Caller, Names(names): Names, listing: Listing) -> Result {
    listing.answer_with(move || policies(&caller, &names)).await
}

async fn show_policy(caller: Caller, Names(names): Names, listing: Listing) -> Result {
    listing
        .answer_one_with(move || one(policies(&caller, &names)?, "such operator policy"))
        .await
}

async fn set_policy(caller: Caller, Names(names): Names, Body(mut body): Body) -> Result {
    let fields = [
        ("pattern", Value::Null),
        ("definition", Value::Null),
        ("priority", 0.into()),
        ("apply-to", "all".into()),
    ];
    let given = fields.map(|(name, default)| {
        (
            name.to_owned(),
            body.remove(name)
                .filter(|value| !value.is_null())
                .unwrap_or(default),
        )
    });
    let given = given.into_iter().filter(|(_, value)| !value.is_null());
    caller
        .put_parameter(policy_key(&names).with(Map::from_iter(given).into()))
        .await
}

async fn remove_policy(caller: Caller, Names(names): Names) -> Result {
    caller.delete_parameter(policy_key(&names)).await
}

fn global(name: &str) -> ParameterKey {
    ParameterKey::new(Component::Global, ["", "", name])
}

/// A global parameter is only stored. Those that would change how RabbitMQ behaves are refused.
pub(super) fn global_definition(name: &str, value: Value) -> Result<ParameterDefinition> {
    if name == FILE_HASH
        || ["mqtt_", "stomp_", "schema_", "standby_"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
    {
        return Err(ApiError::bad_request(format_args!(
            "not supported: the global parameter '{name}'"
        )));
    }
    Ok(global(name).with(value))
}

pub(super) fn global_rows(caller: &Caller) -> Result<Vec<Value>> {
    let all = caller
        .parameters(Component::Global, None)?
        .filter(|one| *one.key.name != *FILE_HASH);
    Ok(all
        .map(|one| json!({ "name": one.key.name, "value": one.value }))
        .collect())
}

async fn list_global(caller: Caller, listing: Listing) -> Result {
    listing.answer_with(move || global_rows(&caller)).await
}

async fn show_global(caller: Caller, Names(names): Names, listing: Listing) -> Result {
    let find = move || {
        one(
            global_rows(&caller)?
                .into_iter()
                .filter(|row| row["name"] == names[0]),
            "such parameter",
        )
    };
    listing.answer_one_with(find).await
}

async fn set_global(caller: Caller, Names(names): Names, body: Body) -> Result {
    caller
        .put_parameter(global_definition(&names[0], value_in(body)?)?)
        .await
}

async fn remove_global(caller: Caller, Names(names): Names) -> Result {
    caller.delete_parameter(global(&names[0])).await
}

async fn show_cluster_name(caller: Caller) -> Json<Value> {
    Json(json!({ "name": caller.cluster_name() }))
}

async fn set_cluster_name(caller: Caller, Body(mut body): Body) -> Result {
    let name = body.remove("name").filter(Value::is_string);
    let name = name.ok_or_else(|| ApiError::bad_request("name must be a string"))?;
    caller
        .put_parameter(global(CLUSTER_NAME).with(name))
        .await?;
    Ok(put(true))
}
