//! Adds, changes and removes users, permissions, policies, limits and shovels.

use serde_json::{Map, Value, json};
use ureq::http::{Method, StatusCode};

use super::Api;
use super::cli::{Addition, Limit, Removal, Setting};
use crate::error::{Error, Result};

pub(crate) fn add(api: &Api, Addition::User { name, tags }: Addition) -> Result<()> {
    // The API has one request for both adding and changing a user, and a mistake must not replace
    // someone's password.
    match api.get::<Value>(&["users", &name]) {
        Ok(_) => return Err(Error::UserExists(name)),
        Err(Error::Refused { status, .. }) if status == StatusCode::NOT_FOUND => {}
        Err(error) => return Err(error),
    }
    let user = json!({ "password": read_password()?, "tags": tags });
    api.change(Method::PUT, &["users", &name], user)
}

pub(super) fn set(api: &Api, setting: Setting) -> Result<()> {
    match setting {
        Setting::User {
            name,
            password,
            tags,
        } => {
            // Without this check, a mistyped name would add a user.
            api.get::<Value>(&["users", &name])?;
            let password = password.then(read_password).transpose()?;
            let user = json!({ "password": password, "tags": tags });
            api.change(Method::PUT, &["users", &name], user)
        }
        Setting::Permissions {
            user,
            configure,
            write,
            read,
        } => api.change(
            Method::PUT,
            &["permissions", api.vhost(), &user],
            json!({ "configure": configure, "write": write, "read": read }),
        ),
        Setting::TopicPermissions {
            user,
            exchange,
            write,
            read,
        } => api.change(
            Method::PUT,
            &["topic-permissions", api.vhost(), &user],
            json!({ "exchange": exchange, "write": write, "read": read }),
        ),
        Setting::Limit { limit, value } => api.change(
            Method::PUT,
            &limit_path(api, &limit),
            json!({ "value": value }),
        ),
        Setting::Vhost {
            name,
            description,
            tags,
            default_queue_type,
        } => {
            api.get::<Value>(&["vhosts", &name])?;
            let vhost = json!({ "description": description, "tags": tags, "default_queue_type": default_queue_type });
            api.change(Method::PUT, &["vhosts", &name], vhost)
        }
        Setting::Shovel { name, definition } => api.change(
            Method::PUT,
            &["parameters", "shovel", api.vhost(), &name],
            json!({ "value": Map::from_iter(definition) }),
        ),
        Setting::Policy {
            name,
            pattern,
            definition,
            apply_to,
            priority,
            operator,
        } => api.change(
            Method::PUT,
            &[policies(operator), api.vhost(), &name],
            json!({
                "pattern": pattern,
                "definition": Map::from_iter(definition),
                "apply-to": apply_to,
                "priority": priority,
            }),
        ),
    }
}

pub(crate) fn remove(api: &Api, removal: Removal) -> Result<()> {
    let path: &[&str] = match &removal {
        Removal::User { name } => &["users", name],
        Removal::Permissions { user } => &["permissions", api.vhost(), user],
        Removal::Policy { name, operator } => &[policies(*operator), api.vhost(), name],
        Removal::TopicPermissions {
            user,
            exchange: None,
        } => &["topic-permissions", api.vhost(), user],
        Removal::TopicPermissions {
            user,
            exchange: Some(exchange),
        } => &["topic-permissions", api.vhost(), user, exchange],
        Removal::Limit(limit) => &limit_path(api, limit),
        Removal::Shovel { name } => &["parameters", "shovel", api.vhost(), name],
    };
    api.change(Method::DELETE, path, "")
}

fn policies(of_operator: bool) -> &'static str {
    if of_operator {
        "operator-policies"
    } else {
        "policies"
    }
}

fn limit_path<'a>(api: &'a Api, limit: &'a Limit) -> [&'a str; 3] {
    match &limit.user {
        Some(user) => ["user-limits", user, &limit.name],
        None => ["vhost-limits", api.vhost(), &limit.name],
    }
}

fn read_password() -> Result<String> {
    mq_tools::password::read().map_err(|cause| Error::Input {
        name: "the password".to_owned(),
        cause,
    })
}
