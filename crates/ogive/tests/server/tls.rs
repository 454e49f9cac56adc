//! TLS: its modes, certificates on both sides, their replacement, and its use between servers.

use std::fs;
use std::net::SocketAddr;

use ogive_protocol::code::request;
use ogive_protocol::frame::Command;
use ogive_remoting::{Certificate, ClientTls, Dialer};
use pkcs8::pkcs5::pbes2::Parameters;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::{Client, Home, PATIENCE, Server, assert_contains, eventually, refusal, send};

/// Writes an authority's `NAME-ca.pem`, and `NAME.pem` for `host` with its `NAME.key`.
fn certify(home: &Home, name: &str, host: &str) -> KeyPair {
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, name);
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let own = CertificateParams::new([host.into()]).unwrap().signed_by(&key, &authority).unwrap();
    for (end, pem) in [("-ca.pem", authority.pem()), (".pem", own.pem()), (".key", key.serialize_pem())] {
        fs::write(home.path(&format!("{name}{end}")), pem).unwrap();
    }
    key
}

const OWN: &str = "tls.server.certPath=own.pem,tls.server.keyPath=own.key";

fn dialer(home: &Home, trusts: Option<&str>, shows: Option<&str>) -> Dialer {
    let file = |name: &str, end: &str| home.path(&format!("{name}{end}"));
    let certificate =
        shows.map(|name| Certificate { chain: file(name, ".pem"), key: file(name, ".key"), password: String::new() });
    match trusts {
        Some(name) => Dialer::tls(ClientTls { trusted: Some(file(name, "-ca.pem")), any_name: false, certificate }),
        None => Dialer::tls_unverified(certificate),
    }
    .unwrap()
}

/// A connection, if a request over it is answered.
async fn served(dialer: &Dialer, address: SocketAddr) -> Option<Client> {
    let client = Client(dialer.connect(&address.to_string(), PATIENCE, |_| ()).await.ok()?);
    client.0.call(&Command::new(request::BROKER_STATUS), PATIENCE).await.ok().map(|_| client)
}

#[tokio::test]
async fn mode_says_who_is_served() {
    let secure = Dialer::tls_unverified(None).unwrap();
    for (mode, expected) in [("disabled", [true, false]), ("permissive", [true, true]), ("enforcing", [false, true])] {
        let server = Server::with(&["--set", &format!("tls.server.mode={mode}")]);
        for address in [server.broker_address(), server.name_server_address()] {
            let found = [served(&Dialer::default(), address).await, served(&secure, address).await];
            assert_eq!(found.map(|client| client.is_some()), expected, "{mode}");
        }
        assert_eq!(server.log().contains(&format!("tls.server.mode is {mode}")), mode != "permissive");
    }
}

#[tokio::test]
async fn http_ports_take_only_tls_when_it_is_enforced() {
    let server =
        Server::with(&["--set", "tls.server.mode=enforcing,metricsExporterType=PROM,metricsPromExporterPort=0"]);
    for address in ["console", "exporter"].map(|label| server.printed_address(label).to_string()) {
        for (dialer, expected) in [(Dialer::tls_unverified(None).unwrap(), true), (Dialer::default(), false)] {
            let mut stream = dialer.dial(&address, PATIENCE).await.unwrap();
            let mut answer = Vec::new();
            let request = format!("GET /metrics HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n");
            stream.write_all(request.as_bytes()).await.unwrap();
            _ = stream.read_to_end(&mut answer).await;
            assert_eq!(answer.starts_with(b"HTTP/1.1 200"), expected, "{address}");
        }
    }
}

#[tokio::test]
async fn large_messages_pass_both_ways() {
    let server = Server::with(&["--set", "mappedFileSizeCommitLog=16777216"]);
    let client = served(&Dialer::tls_unverified(None).unwrap(), server.broker_address()).await.unwrap();
    let bodies = ["a", "b", "c"].map(|letter| letter.repeat(3 << 20));
    for body in &bodies {
        client.ok(send("orders", 0, "", body.clone())).await;
    }
    assert!(client.read_queue("orders", 0).await == bodies);
}

#[tokio::test]
async fn client_checks_authority_and_name() {
    let home = Home::new();
    certify(&home, "other", "127.0.0.1");
    for (host, trusts, expected) in [("127.0.0.1", "own", true), ("127.0.0.1", "other", false), ("mq", "own", false)] {
        certify(&home, "own", host);
        let server = Server::start(home.plain().args(["--set", OWN]));
        assert_eq!(served(&dialer(&home, Some(trusts), None), server.broker_address()).await.is_some(), expected);
    }
}

#[tokio::test]
async fn server_checks_clients_if_asked() {
    let home = Home::new();
    certify(&home, "friend", "friend");
    certify(&home, "stranger", "stranger");
    for (need, without) in [("optional", true), ("require", false)] {
        let keys = format!("tls.server.need.client.auth={need},tls.server.trustCertPath=friend-ca.pem");
        let server = Server::start(home.plain().args(["--set", &keys]));
        for (shows, expected) in [(Some("friend"), true), (Some("stranger"), false), (None, without)] {
            let client = served(&dialer(&home, None, shows), server.broker_address()).await;
            assert_eq!(client.is_some(), expected, "{need} {shows:?}");
        }
    }
}

#[tokio::test]
async fn replaced_certificate_is_served_and_a_broken_one_is_not() {
    let home = Home::new();
    certify(&home, "own", "127.0.0.1");
    certify(&home, "new", "127.0.0.1");
    let server = Server::start(home.plain().args(["--set", OWN]));
    let old = dialer(&home, Some("own"), None);
    let new = dialer(&home, Some("new"), None);
    let open = served(&old, server.broker_address()).await.unwrap();

    fs::copy(home.path("new.pem"), home.path("own.pem")).unwrap();
    eventually("the mismatch is noticed", async || {
        assert!(served(&old, server.broker_address()).await.is_some());
        server.log().contains("own.key is not the key of own.pem")
    })
    .await;
    fs::copy(home.path("new.key"), home.path("own.key")).unwrap();
    eventually("the new one is served", async || served(&new, server.broker_address()).await.is_some()).await;
    open.ok(send("orders", 0, "", "still open")).await;
}

#[tokio::test]
async fn key_may_be_encrypted_and_its_password_is_never_shown() {
    let home = Home::new();
    let key = certify(&home, "own", "127.0.0.1").serialize_der();
    let cipher = Parameters::pbkdf2_sha256_aes256cbc(16, b"saltsalt", &[7; 16]).unwrap();
    let sealed = pkcs8::PrivateKeyInfo::try_from(&key[..]).unwrap().encrypt_with_params(cipher, "sesame").unwrap();
    fs::write(home.path("own.key"), sealed.to_pem("ENCRYPTED PRIVATE KEY", Default::default()).unwrap()).unwrap();
    assert_contains(&refusal(home.plain().args(["--set", OWN])), "own.key cannot be decrypted");

    fs::write(home.path("tls.properties"), OWN.replace(',', "\n") + "\ntls.server.keyPassword=sesame").unwrap();
    let server = Server::start(home.plain().args(["--set", "tls.config.file=tls.properties"]));
    let client = served(&dialer(&home, Some("own"), None), server.broker_address()).await.unwrap();
    client.ok(Command::new(request::CHANGE_BROKER_CONFIG).body("traceOn=false")).await;
    let config = client.config().await;
    assert_eq!((&*config["tls.server.certPath"], &*config["tls.server.keyPassword"]), ("own.pem", "(set)"));
}

fn shell(home: &Home, script: &str) {
    let output = std::process::Command::new("sh").args(["-ec", script]).current_dir(home.path("")).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
}

/// The first command that a log recommends.
fn advice(log: &str) -> &str {
    log.split('`').nth(1).expect(log)
}

#[tokio::test]
async fn file_in_another_form_is_converted_by_the_command_in_the_log() {
    let home = Home::new();
    certify(&home, "own", "127.0.0.1");
    let pass = "-passout pass:sesame";
    for (key, make) in [
        ("certPath", "x509 -in own.pem -outform der"),
        ("certPath", "x509 -in own.pem -trustout"),
        ("certPath", "crl2pkcs7 -nocrl -certfile own.pem"),
        ("certPath", "crl2pkcs7 -nocrl -certfile own.pem -outform der"),
        ("certPath", &format!("pkcs12 -export -in own.pem -inkey own.key {pass}")),
        ("keyPath", "pkey -in own.key -outform der"),
        ("keyPath", &format!("ec -in own.key -des3 {pass}")),
        ("keyPath", &format!("pkcs8 -topk8 -v1 PBE-SHA1-3DES -in own.key {pass}")),
    ] {
        shell(&home, &format!("openssl {make} -out 'odd one'"));
        let start = |file: &str| {
            let mut command = home.plain();
            command.args(["--set", OWN, "--set", &format!("tls.server.{key}={file},tls.server.keyPassword=sesame")]);
            command
        };
        let passwords = if make.contains(pass) { format!("-passin pass:sesame {pass}") } else { String::new() };
        shell(&home, &format!("{} {passwords}", advice(&refusal(&mut start("odd one")))));
        let server = Server::start(&mut start("odd one.new.pem"));
        assert!(served(&dialer(&home, Some("own"), None), server.broker_address()).await.is_some(), "{make}");
    }
}

#[tokio::test]
async fn certificate_of_an_authority_is_signed_again_by_the_command_in_the_log() {
    let home = Home::new();
    let make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -addext basicConstraints=CA:TRUE";
    shell(&home, &format!("{make} -subj /CN=CA -keyout CA.key -out CA.pem"));
    shell(&home, &format!("{make} -subj /CN=own -CA CA.pem -CAkey CA.key -keyout OLD.key -out OLD.pem"));
    fs::copy(home.path("OLD.key"), home.path("NEW.key")).unwrap();
    let server = Server::start(
        home.plain().args(["--set", "tls.server.need.client.auth=require,tls.server.trustCertPath=CA.pem"]),
    );
    assert!(served(&dialer(&home, None, Some("OLD")), server.broker_address()).await.is_none());
    eventually("it is explained", async || server.log().contains("is that of an authority")).await;
    shell(&home, advice(&server.log()));
    assert!(served(&dialer(&home, None, Some("NEW")), server.broker_address()).await.is_some());
}

#[test]
fn keys_that_cannot_be_kept_stop_the_start() {
    let home = Home::new();
    fs::write(home.path("junk.pem"), "junk").unwrap();
    for (keys, expected) in [
        ("tls.server.mode=strict", "one of disabled, permissive, enforcing"),
        (OWN, "own.pem cannot be read"),
        ("tls.server.certPath=junk.pem", "junk.pem holds no certificate"),
        ("tls.server.need.client.auth=require", "it needs tls.server.trustCertPath"),
        ("tls.client.authServer=false,tls.client.verifyHostname=true", "it needs tls.client.authServer=true"),
        ("tls.test.mode.enable=false", "needs tls.server.certPath"),
        ("tls.config.file=absent", "cannot read absent"),
    ] {
        assert_contains(&refusal(home.plain().args(["--set", keys])), expected);
    }
}

#[tokio::test]
async fn servers_speak_mutual_tls_to_each_other() {
    let home = Home::new();
    certify(&home, "own", "mq");
    let keys = format!(
        "{OWN},tls.server.mode=enforcing,tls.server.need.client.auth=require,tls.server.trustCertPath=own-ca.pem,\
         tls.enable=true,tls.client.authServer=true,tls.client.trustCertPath=own-ca.pem"
    );
    let name_server = Server::start(home.name_server().args(["--set", &keys]));
    let names = name_server.name_server_address();
    let [master, slave] = ["brokerId=0", "brokerId=1,brokerRole=SLAVE,storePathRootDir=slave"]
        .map(|own| Server::start(home.broker().args(["-n", &names.to_string(), "--set", &keys, "--set", own])));
    let dialer = dialer(&home, None, Some("own"));
    served(&dialer, master.broker_address()).await.unwrap().ok(send("orders", 0, "", "hello")).await;
    let reader = served(&dialer, slave.broker_address()).await.unwrap();
    let end = Command::new(request::MAX_OFFSET).field("topic", "orders").field("queueId", 0);
    eventually("the slave has the message", async || reader.number("offset", end.clone()).await == 1).await;
}

#[tokio::test]
async fn broker_verifies_its_name_server_by_the_authorities_that_it_has() {
    let home = Home::new();
    certify(&home, "own", "127.0.0.1");
    certify(&home, "other", "127.0.0.1");
    let name_server = Server::start(home.name_server().args(["--listen", "127.0.0.1", "--set", OWN]));
    let address = name_server.name_server_address().to_string();
    let names = name_server.name_server().await;
    for (keys, system_roots, is_believed) in [
        ("tls.client.trustCertPath=other-ca.pem", "own-ca.pem", false),
        ("tls.client.trustCertPath=own-ca.pem", "other-ca.pem", true),
        ("tls.client.trustCertPath=other-ca.pem,tls.client.authServer=false", "other-ca.pem", true),
        ("tls.client.authServer=true", "other-ca.pem", false),
        ("tls.client.authServer=true", "own-ca.pem", true),
    ] {
        let mut command = home.broker();
        command.env("SSL_CERT_FILE", system_roots).args(["-n", &address, "--set", "tls.enable=true", "--set", keys]);
        let broker = Server::start(&mut command);
        let own = broker.broker_address().to_string();
        let is_refused = || broker.log().contains("invalid peer certificate");
        eventually("it has tried to register", async || is_refused() || names.masters().await.contains(&own)).await;
        assert_eq!(!is_refused(), is_believed, "{keys} with the roots {system_roots}");
        broker.stop();
    }
}
