//! `rmq-proxy.json`, which configures Apache RocketMQ's proxy. Here the broker serves gRPC itself, so those of its keys that
//! matter stand for keys of the broker.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::access::{CLASS_KEYS, FOREIGN_CLASS, is_apache_class};
use super::{Assignment, Source, read_text};

const DEFAULT_PORT: &str = "8081";
/// The proxy's keys that turn a check on, and the broker's for the same.
const CHECKS: [(&str, &str); 3] = [
    ("authenticationEnabled", "authenticationEnabled"),
    ("authorizationEnabled", "authorizationEnabled"),
    ("enableACL", "aclEnable"),
];

/// The keys that have not been taken yet.
#[derive(Default)]
pub struct ProxyFile {
    name: String,
    keys: BTreeMap<String, Value>,
}

impl ProxyFile {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&read_text(path)?, &path.display().to_string())
    }

    pub fn parse(text: &str, name: &str) -> Result<Self> {
        let keys = ogive_protocol::json::from_slice(text.as_bytes());
        Ok(Self { name: name.into(), keys: keys.with_context(|| format!("{name} is not a JSON object"))? })
    }

    /// Apache's reader minds neither letter case nor `_` and `-` in a key, and takes a number or a flag in quotes.
    fn take(&mut self, key: &str) -> Option<String> {
        let is_key = |written: &String, _: &mut _| written.replace(['_', '-'], "").eq_ignore_ascii_case(key);
        let text = match self.keys.extract_if(.., is_key).last()? {
            (_, Value::Null) => return None,
            (_, Value::String(text)) => text.trim().to_owned(),
            (_, Value::Number(number)) => number.to_string().trim_end_matches(".0").to_owned(),
            (_, value) => value.to_string(),
        };
        Some(text).filter(|text| !text.is_empty())
    }

    fn take_flag(&mut self, key: &str) -> Result<Option<bool>> {
        let Some(text) = self.take(key) else { return Ok(None) };
        match text.to_ascii_lowercase().as_str() {
            "true" | "1" => Ok(Some(true)),
            "false" | "0" => Ok(Some(false)),
            _ => bail!("{}: {key} is {text:?}, but must be true or false", self.name),
        }
    }

    fn set(&self, key: &str, value: &str) -> Assignment {
        Assignment::new(Source::Pair, &self.name, key, value)
    }

    fn pass_on(&mut self, key: &str) -> Option<Assignment> {
        self.take(key).map(|value| self.set(key, &value))
    }

    /// The broker's file, if this one names it.
    pub fn take_broker_file(&mut self) -> Option<PathBuf> {
        self.take("brokerConfigPath").map(Into::into)
    }

    /// Joins its keys with those of the broker's file, and gives a notice of each that has no effect. `folder` holds the
    /// files that it does not name.
    pub fn join(mut self, broker_file: Vec<Assignment>, folder: &Path) -> Result<Vec<Assignment>> {
        let mut all = vec![Assignment::new(Source::Flag, "--enable-proxy", "grpcServerPort", DEFAULT_PORT)];
        all.extend(self.pass_on("initAuthenticationUser"));
        all.extend(self.pass_on("innerClientAuthenticationCredentials"));
        all.extend(broker_file);
        all.extend(self.pass_on("grpcServerPort"));
        // Apache's proxy hands its own name servers to its broker, and by default those are the variable's.
        all.extend(super::name_server_variable().filter(|set| !set.value.is_empty()));
        all.extend(self.pass_on("namesrvAddr"));
        all.extend(self.checks()?);
        all.extend(self.certificate(folder)?);
        for key in self.keys.keys() {
            tracing::warn!("{}: {} is ignored: {}", self.name, key.escape_debug(), why_ignored(key));
        }
        Ok(all)
    }

    /// A check that the proxy does not make stays as the broker has it.
    fn checks(&mut self) -> Result<Vec<Assignment>> {
        for key in CLASS_KEYS {
            if self.take(key).is_some_and(|classes| !classes.split(',').map(str::trim).all(is_apache_class)) {
                bail!("{}: {key} is wrong: {FOREIGN_CLASS}", self.name);
            }
        }
        let mut checks = Vec::new();
        for (key, broker_key) in CHECKS {
            if self.take_flag(key)? == Some(true) {
                tracing::info!("{}: {key} counts for every port of the broker, not only for gRPC", self.name);
                checks.push(self.set(broker_key, "true"));
            }
        }
        Ok(checks)
    }

    fn certificate(&mut self, folder: &Path) -> Result<Vec<Assignment>> {
        if self.take_flag("tlsTestModeEnable")? != Some(false) {
            return Ok(Vec::new());
        }
        let usual = |name| folder.join("tls").join(name).display().to_string();
        let chain = self.take("tlsCertPath").unwrap_or_else(|| usual("rocketmq.crt"));
        let key = self.take("tlsKeyPath").unwrap_or_else(|| usual("rocketmq.key"));
        let mut certificate = vec![self.set("tls.server.certPath", &chain), self.set("tls.server.keyPath", &key)];
        certificate.extend(self.take("tlsKeyPassword").map(|password| self.set("tls.server.keyPassword", &password)));
        Ok(certificate)
    }
}

fn why_ignored(key: &str) -> &'static str {
    match key {
        "tlsCertPath" | "tlsKeyPath" | "tlsKeyPassword" => "as in Apache RocketMQ, it needs tlsTestModeEnable=false",
        "remotingListenPort" | "remotingAccessAddr" => "Remoting clients use the name servers and listenPort",
        "rocketMQClusterName" => "brokerClusterName names the cluster",
        "proxyMode" => "gRPC is served in the broker's own process",
        "maxMessageSize" | "messageDelayLevel" | "metricsExporterType" | "metricsPromExporterPort" | "traceOn" => {
            "the broker's key of that name counts for gRPC too"
        }
        _ => "it tunes Apache RocketMQ's proxy, and has no counterpart in Ogive",
    }
}
