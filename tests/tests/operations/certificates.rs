//! Certificates that are renewed while the broker runs, and those of clients.

use mq_client::Options;
use mq_tests::{Cluster, Process, Signal, eventually};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
    date_time_ymd,
};
use serde_json::json;

use crate::fixture::Fixture;

type Authority = CertifiedIssuer<'static, KeyPair>;

/// Also writes `NAME.pem`.
fn authority(fixture: &Fixture, name: &str) -> Authority {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    fixture.write(&format!("{name}.pem"), &authority.pem());
    authority
}

/// Writes a certificate for `localhost` and its key to `NAME.pem`.
fn issue(fixture: &Fixture, authority: &Authority, name: &str, last_year: i32) {
    let mut params = CertificateParams::new(["localhost".to_owned()]).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::OrganizationName, "shop");
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_after = date_time_ymd(last_year, 1, 1);
    let key = KeyPair::generate().unwrap();
    let certificate = params.signed_by(&key, authority).unwrap();
    fixture.write(
        &format!("{name}.pem"),
        &(certificate.pem() + &key.serialize_pem()),
    );
}

/// Where a listener is, by the name in the certificates.
fn named(log: &str, protocol: &str) -> String {
    let line = log
        .lines()
        .find(|line| line.contains(&format!("protocol={protocol:?}")));
    format!("localhost:{}", line.unwrap().rsplit(':').next().unwrap())
}

#[tokio::test]
async fn a_renewed_certificate_is_used_without_a_restart_and_a_broken_one_is_not() {
    let fixture = Fixture::new(
        "native-tls = '127.0.0.1:0'\nmetrics = '127.0.0.1:0'\ntls-cert = 'own.pem'\ntls-key = 'own.pem'",
    );
    let (first, second) = (authority(&fixture, "first"), authority(&fixture, "second"));
    issue(&fixture, &first, "own", 2001);
    let mut broker: Process = fixture.start();
    broker.await_log("the certificate has expired").await;
    let metrics = format!("http://{}/metrics", broker.address_of("metrics"));
    let url = format!("mqs://{}", named(&broker.log(), "native-tls"));
    let connect = async |ca| {
        Options::new(&url)
            .unwrap()
            .reconnect(false)
            .ca_file(fixture.path(ca))
            .connect()
            .await
    };

    issue(&fixture, &first, "own", 2100);
    eventually("the renewal is used", async || {
        connect("first.pem").await.is_ok()
    })
    .await;
    let open = connect("first.pem").await.unwrap();
    let agent = ureq::Agent::config_builder()
        .proxy(None)
        .build()
        .new_agent();
    let metrics = agent
        .get(metrics)
        .call()
        .unwrap()
        .into_body()
        .read_to_string()
        .unwrap();
    assert!(
        metrics.contains("mq_certificate_expiry_timestamp_seconds 4102444800"),
        "{metrics}"
    );

    let whole = std::fs::read_to_string(fixture.path("own.pem")).unwrap();
    let certificate = &whole[..whole.find("-----BEGIN PRIVATE").unwrap()];
    fixture.write(
        "own.pem",
        &format!("{certificate}-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n"),
    );
    broker.await_log("RSA of 2048 to 4096 bits").await;
    connect("first.pem").await.unwrap();

    issue(&fixture, &second, "own", 2100);
    eventually("the other authority's is used", async || {
        connect("second.pem").await.is_ok()
    })
    .await;
    open.channel().await.unwrap();
    let reloads = || broker.log().matches("reloaded the certificate").count();
    eventually("both are logged", async || reloads() >= 2).await;
    let before = reloads();
    broker.signal(Signal::HUP);
    eventually("the signal is followed", async || reloads() > before).await;
}

#[tokio::test]
async fn a_clients_certificate_names_its_user_also_through_a_follower() {
    let fixture = Fixture::new("");
    let (trusted, foreign) = (authority(&fixture, "ca"), authority(&fixture, "foreign"));
    issue(&fixture, &foreign, "ann", 2100);
    std::fs::rename(fixture.path("ann.pem"), fixture.path("forged.pem")).unwrap();
    ["own", "ann", "bob"]
        .into_iter()
        .for_each(|name| issue(&fixture, &trusted, name, 2100));
    let path = |name: &str| fixture.path(name).display().to_string();
    let ann = "CN=ann,O=shop";
    let file = json!({
        "users": [{ "name": ann }, { "name": "guest", "password": "guest", "tags": "administrator" }],
        "permissions": ([ann, "guest"].map(|user| json!({ "user": user, "vhost": "/", "configure": ".*", "write": ".*", "read": ".*" }))),
    });
    fixture.write("all.json", &file.to_string());
    let flags = [
        ("tls-cert", "own.pem"),
        ("tls-key", "own.pem"),
        ("tls-client-ca", "ca.pem"),
        ("definitions", "all.json"),
    ];
    let flags = flags.map(|(flag, file)| format!("--{flag}={}", path(file)));
    let listeners = ["--amqps=127.0.0.1:0", "--native-tls=127.0.0.1:0"];
    let mut cluster =
        Cluster::start(&[&flags.each_ref().map(String::as_str)[..], &listeners].concat()).await;
    let [_, follower, _] = cluster.roles().await;
    let log = cluster[follower].log();

    let options = Options::new(&format!("mqs://{}", named(&log, "native-tls")))
        .unwrap()
        .ca_file(path("ca.pem"));
    let connect = async |name| {
        options
            .clone()
            .client_certificate(path(name), path(name))
            .connect()
            .await
    };
    connect("ann.pem").await.unwrap().channel().await.unwrap();
    assert!(
        connect("bob.pem")
            .await
            .unwrap_err()
            .to_string()
            .contains("names 'CN=bob,O=shop', who is no user")
    );
    assert!(connect("forged.pem").await.is_err() && options.clone().connect().await.is_err());

    // A shovel is a client that knows the mechanism EXTERNAL.
    let uri = format!(
        "amqps://{}?auth_mechanism=external&cacertfile={}&certfile={}",
        named(&log, "amqps"),
        path("ca.pem"),
        path("ann.pem")
    );
    let operator = mq_tests::operator::Operator::at(&cluster[follower].http_address());
    operator
        .run(&format!(
            "set shovel s src-uri={uri} src-queue=q dest-uri=amqp://"
        ))
        .await;
    eventually("it consumes", async || {
        operator.json("list consumers").await[0]["channel_details"]["user"] == ann
    })
    .await;
    let mut plain = mq_tests::RawClient::log_in(
        cluster[follower].address(),
        "EXTERNAL",
        ann.as_bytes(),
        "authentication_failure_close",
    );
    assert!(format!("{:?}", plain.receive().method()).contains("reply_code: 403"));
}
