//! `rmq-proxy.json`, which configures Apache RocketMQ's proxy. Here the broker serves gRPC itself, so those of its keys that
//! matter stand for keys of the broker.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::assignment::{Assignment, Origin};
use super::{classes, text};
use crate::machine::Host;

const DEFAULT_PORT: &str = "8081";
/// The proxy's keys that turn a check of access on, and the broker's for the same.
const ACCESS_CHECKS: [(&str, &str); 3] = [
    ("authenticationEnabled", "authenticationEnabled"),
    ("authorizationEnabled", "authorizationEnabled"),
    ("enableACL", "aclEnable"),
];

/// A proxy's file. The default is an empty one.
#[derive(Default)]
pub struct ProxyFile {
    name: String,
    /// The keys that have not been taken yet.
    keys: BTreeMap<String, Value>,
}

impl ProxyFile {
    /// Reads the file.
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&text::read(path)?, &path.display().to_string())
    }

    /// Parses the contents of the file `name`.
    pub fn parse(text: &str, name: &str) -> Result<Self> {
        let keys = ogive_protocol::json::from_slice(text.as_bytes());
        let keys = keys.with_context(|| format!("{name} is not a JSON object"))?;
        Ok(Self { name: name.into(), keys })
    }

    /// The broker's file, if this one names it.
    pub fn take_broker_file(&mut self) -> Option<PathBuf> {
        self.take("brokerConfigPath").map(Into::into)
    }

    /// Joins its keys with those of the broker's file, the strongest last, and gives a notice of each that has no effect.
    /// `folder` holds the files that it does not name.
    pub fn join(mut self, broker_file: Vec<Assignment>, folder: &Path, host: &dyn Host) -> Result<Vec<Assignment>> {
        let mut all = vec![Assignment::new(Origin::Flag, "--enable-proxy", "grpcServerPort", DEFAULT_PORT)];
        self.pass_on("initAuthenticationUser", &mut all);
        self.pass_on("innerClientAuthenticationCredentials", &mut all);
        all.extend(broker_file);

        self.pass_on("grpcServerPort", &mut all);
        // Apache's proxy hands its own name servers to its broker, and by default those are the variable's.
        if let Some(variable) = Assignment::of_name_server_variable(host)
            && !variable.value.is_empty()
        {
            all.push(variable);
        }
        self.pass_on("namesrvAddr", &mut all);
        if let Some(checks_types) = self.take_flag("enableTopicMessageTypeCheck")? {
            all.push(self.assignment("enableTopicMessageTypeCheck", &checks_types.to_string()));
        }
        self.refuse_foreign_classes()?;
        all.extend(self.take_access_checks()?);
        all.extend(self.take_certificate(folder)?);

        for key in self.keys.keys() {
            tracing::warn!("{}: {} is ignored: {}", self.name, key.escape_debug(), why_ignored(key));
        }
        Ok(all)
    }

    /// Apache's reader minds neither letter case nor `_` and `-` in a key, and takes a number or a flag in quotes.
    fn take(&mut self, key: &str) -> Option<String> {
        let is_key = |written: &String, _: &mut _| written.replace(['_', '-'], "").eq_ignore_ascii_case(key);
        let (_, value) = self.keys.extract_if(.., is_key).last()?;
        let text = match value {
            Value::Null => return None,
            Value::String(text) => text.trim().to_owned(),
            Value::Number(number) => number.to_string().trim_end_matches(".0").to_owned(),
            other => other.to_string(),
        };
        if text.is_empty() { None } else { Some(text) }
    }

    fn take_flag(&mut self, key: &str) -> Result<Option<bool>> {
        let Some(text) = self.take(key) else { return Ok(None) };
        match text.to_ascii_lowercase().as_str() {
            "true" | "1" => Ok(Some(true)),
            "false" | "0" => Ok(Some(false)),
            _ => bail!("{}: {key} is {text:?}, but must be true or false", self.name),
        }
    }

    fn assignment(&self, key: &str, value: &str) -> Assignment {
        Assignment::new(Origin::Pair, &self.name, key, value)
    }

    /// Sets the broker's key of the same name.
    fn pass_on(&mut self, key: &str, assignments: &mut Vec<Assignment>) {
        if let Some(value) = self.take(key) {
            assignments.push(self.assignment(key, &value));
        }
    }

    fn refuse_foreign_classes(&mut self) -> Result<()> {
        for key in classes::KEYS {
            let Some(list) = self.take(key) else { continue };
            let are_apaches = list.split(',').map(str::trim).all(classes::is_apaches);
            ensure!(are_apaches, "{}: {key} is wrong: {}", self.name, classes::ONLY_APACHES);
        }
        Ok(())
    }

    /// A check that the proxy does not make stays as the broker has it.
    fn take_access_checks(&mut self) -> Result<Vec<Assignment>> {
        let mut checks = Vec::new();
        for (key, broker_key) in ACCESS_CHECKS {
            if self.take_flag(key)? == Some(true) {
                tracing::info!("{}: {key} counts for every port of the broker, not only for gRPC", self.name);
                checks.push(self.assignment(broker_key, "true"));
            }
        }
        Ok(checks)
    }

    fn take_certificate(&mut self, folder: &Path) -> Result<Vec<Assignment>> {
        if self.take_flag("tlsTestModeEnable")? != Some(false) {
            return Ok(Vec::new());
        }
        let usual = |name| folder.join("tls").join(name).display().to_string();
        let chain = self.take("tlsCertPath").unwrap_or_else(|| usual("rocketmq.crt"));
        let key = self.take("tlsKeyPath").unwrap_or_else(|| usual("rocketmq.key"));

        let mut assignments =
            vec![self.assignment("tls.server.certPath", &chain), self.assignment("tls.server.keyPath", &key)];
        if let Some(password) = self.take("tlsKeyPassword") {
            assignments.push(self.assignment("tls.server.keyPassword", &password));
        }
        Ok(assignments)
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
