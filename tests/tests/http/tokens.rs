//! Logins with OAuth 2 tokens, from a mock issuer.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp};
use mq_client::{Message, Options, Queue, Status};
use mq_tests::{Broker, Client, Cluster, Signal, eventually, persistent, soon};
use serde_json::{Value, json};

use crate::fixture::*;

struct Issuer {
    flags: [String; 3],
    /// What it publishes. With none, it fails.
    keys: Arc<Mutex<Vec<Jwk>>>,
    key: (String, EncodingKey),
}

fn new_key(id: &str) -> (String, EncodingKey) {
    (
        id.to_owned(),
        EncodingKey::from_ec_der(
            &rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
                .unwrap()
                .serialize_der(),
        ),
    )
}

fn sign((id, key): &(String, EncodingKey), claims: &Value) -> String {
    let mut header = Header::new(Algorithm::ES256);
    header.kid = Some(id.clone());
    jsonwebtoken::encode(&header, claims, key).unwrap()
}

fn claims(scope: &str, seconds: i64) -> Value {
    let expires = get_current_timestamp().cast_signed() + seconds;
    json!({ "sub": "app", "aud": ["other", "mq"], "iss": "issuer", "exp": expires, "scope": scope })
}

impl Issuer {
    fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!(
            "--oauth-jwks-url=http://{}/keys",
            listener.local_addr().unwrap()
        );
        let mut issuer = Self {
            flags: [
                url,
                "--oauth-audience=mq".into(),
                "--oauth-issuer=issuer".into(),
            ],
            keys: Arc::default(),
            key: new_key(""),
        };
        issuer.rotate("first");
        let keys = issuer.keys.clone();
        std::thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                BufReader::new(&socket)
                    .lines()
                    .map_while(Result::ok)
                    .find(String::is_empty);
                let keys = keys.lock().unwrap();
                let status = if keys.is_empty() { 500 } else { 200 };
                _ = write!(
                    socket,
                    "HTTP/1.0 {status} -\r\n\r\n{}",
                    json!({ "keys": *keys })
                );
            }
        });
        issuer
    }

    fn rotate(&mut self, id: &str) {
        self.key = new_key(id);
        let mut public = Jwk::from_encoding_key(&self.key.1, Algorithm::ES256).unwrap();
        public.common.key_id = Some(id.to_owned());
        *self.keys.lock().unwrap() = vec![public];
    }

    fn flags(&self) -> [&str; 3] {
        self.flags.each_ref().map(String::as_str)
    }

    fn token(&self, scope: &str) -> String {
        sign(&self.key, &claims(scope, 3600))
    }
}

async fn amqp(broker: &Broker, token: &str) -> lapin::Result<lapin::Connection> {
    soon(lapin::Connection::connect(
        &format!("amqp://any:{token}@{}/%2F", broker.address()),
        Default::default(),
    ))
    .await
}

fn native(broker: &Broker, token: &str) -> Options {
    Options::new(&format!("mq://any:{token}@{}", broker.native_address())).unwrap()
}

fn bearer(broker: &mut Broker, token: &str) -> Api {
    Api::anonymous(broker.http_address()).with("authorization", &format!("Bearer {token}"))
}

const SCOPES: &str = "openid mq.tag:management mq.configure:%2F/a* mq.write:%2F/a*/ok.* mq.read:%2F/a* other.configure:*/*";

async fn assert_scopes_hold(broker: &mut Broker, token: &str) {
    let client = Client::on(amqp(broker, token).await.unwrap().into()).await;
    client.queue("a1").await;
    client
        .assert_refused(403, "refused for user 'app'", async |it| {
            it.try_queue("b", Default::default()).await
        })
        .await;
    client
        .offer("amq.topic", "ok.1", "", persistent())
        .await
        .unwrap();
    client
        .assert_refused(403, "topic 'no'", async |it| {
            it.offer("amq.topic", "no", "", persistent()).await
        })
        .await;

    let connection = native(broker, token).connect().await.unwrap();
    assert!(connection.channel_in("other").await.is_err());
    let channel = connection.channel().await.unwrap();
    channel.send(Message::new("a1", "")).await.unwrap();
    assert_eq!(
        channel
            .declare_queue(Queue::durable("b"))
            .await
            .unwrap_err()
            .code(),
        Some(403)
    );

    let http = bearer(broker, token);
    for http in [http.login("", token), http] {
        assert_eq!(
            http.get("whoami"),
            json!({ "name": "app", "tags": ["management"] })
        );
        assert_eq!(column(&http.get("vhosts"), "name"), "/");
        http.put("queues/%2F/a2", json!({}));
        assert_eq!(
            [
                http.status("PUT", "queues/%2F/b"),
                http.status("GET", "users")
            ],
            [401; 2]
        );
    }
}

#[tokio::test]
async fn scopes_hold_on_each_front_end_and_after_a_failover_whatever_a_stored_user_may_do() {
    let issuer = Issuer::start();
    let mut cluster = Cluster::start(&issuer.flags()).await;
    let [leader, follower, _] = cluster.roles().await;
    let administrator = bearer(
        &mut cluster[follower],
        &issuer.token("mq.tag:administrator"),
    );
    administrator.put("vhosts/other", json!({}));
    administrator.put("users/app", json!({ "tags": "administrator" }));
    administrator.put(
        "permissions/%2F/app",
        json!({ "configure": ".*", "write": ".*", "read": ".*" }),
    );
    assert_scopes_hold(&mut cluster[follower], &issuer.token(SCOPES)).await;
    cluster.stop(leader, Signal::KILL);
    cluster.roles().await;
    assert_scopes_hold(&mut cluster[follower], &issuer.token(SCOPES)).await;
}

#[tokio::test]
async fn a_token_that_is_expired_forged_unsigned_or_for_another_audience_is_refused() {
    let issuer = Issuer::start();
    let mut broker =
        Broker::start_http_with(&[&issuer.flags()[..], &["--handshake-time=4s"]].concat());
    let with = |claim: &str, value: Value| {
        let mut claims = claims(SCOPES, 3600);
        claims[claim] = value;
        sign(&issuer.key, &claims)
    };
    let valid = claims(SCOPES, 3600);
    let unsigned = [json!({ "alg": "none" }), valid.clone()]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()) + ".");
    let public = json!(issuer.keys.lock().unwrap()[0]).to_string();
    let with_secret = jsonwebtoken::encode(
        &Header::default(),
        &valid,
        &EncodingKey::from_secret(public.as_bytes()).unwrap(),
    );
    let cases = [
        (sign(&issuer.key, &claims(SCOPES, -1)), "expired"),
        (sign(&new_key("first"), &valid), "signature is wrong"),
        (unsigned.concat(), "not signed"),
        (with("aud", json!("other")), "another audience"),
        (with("iss", json!("other")), "another issuer"),
        (with("exp", Value::Null), "lacks one of the claims"),
        (with("nbf", valid["exp"].clone()), "not valid yet"),
        (with_secret.unwrap(), "no such key"),
    ];
    for (index, (token, words)) in cases.iter().enumerate() {
        let mut answers = vec![
            bearer(&mut broker, token)
                .ask("GET", "whoami", &Value::Null)
                .1
                .to_string(),
        ];
        if index < 2 {
            let (amqp, native) =
                tokio::join!(amqp(&broker, token), native(&broker, token).connect());
            answers.extend([
                amqp.unwrap_err().to_string(),
                native.unwrap_err().to_string(),
            ]);
        }
        assert!(
            answers.iter().all(|answer| answer.contains(words)),
            "{words}: {answers:?}"
        );
        assert!(!broker.log().contains(token));
    }
}

#[tokio::test]
async fn a_connection_ends_with_its_token_unless_that_is_replaced() {
    let mut issuer = Issuer::start();
    let mut broker = Broker::start_http_with(&issuer.flags());
    broker.client().await.queue("a1").await;
    let brief = sign(&issuer.key, &claims(SCOPES, 6));
    let ending = Client::on(amqp(&broker, &brief).await.unwrap().into()).await;
    let renewed = Client::on(amqp(&broker, &brief).await.unwrap().into()).await;
    let connection = native(&broker, &brief).connect().await.unwrap();
    let mut consumer = renewed.consume("a1").await;

    issuer.rotate("second");
    let token = issuer.token("mq.configure:%2F/b");
    renewed
        .connection
        .update_secret(token.as_str().into(), "".into())
        .await
        .unwrap();
    connection.update_secret(&token).await.unwrap();
    assert!(mq_tests::next(&mut consumer).await.is_none());
    ending.await_disconnection().await;
    renewed.queue("b").await;
    assert_eq!(connection.status(), Status::Connected);

    // The issuer's keys are kept while it is down, and a client waits for it.
    let keys = std::mem::take(&mut *issuer.keys.lock().unwrap());
    amqp(&broker, &token).await.unwrap();
    broker.restart(Signal::TERM);
    eventually("it has tried", async || {
        broker.log().contains("cannot fetch the keys")
    })
    .await;
    *issuer.keys.lock().unwrap() = keys;
    connection.channel().await.unwrap();

    let mut other = claims(SCOPES, 3600);
    other["sub"] = "other".into();
    let refusal = connection
        .update_secret(&sign(&issuer.key, &other))
        .await
        .unwrap_err();
    assert!(
        refusal.to_string().contains("is for user 'other'"),
        "{refusal}"
    );
}
