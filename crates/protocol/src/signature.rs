//! How a client proves who it is: an HMAC-SHA1 that is keyed with its password.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, Mac};
use serde::{Deserialize, Serialize};
use sha1::Sha1;

use crate::frame::{Command, Fields, Header};

/// The field that names the user.
pub const USER: &str = "AccessKey";
/// The field that holds the signature.
pub const SIGNATURE: &str = "Signature";
/// Clients up to this release, 4.9.3, add the field after it once they have signed.
const LAST_WITH_LATE_FIELD: i32 = 399;
const LATE_FIELD: &str = "_UNIQUE_KEY_QUERY";

/// A password, which no log shows. A signature can be checked only with the password itself, so no hash would do.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Password(pub String);

impl std::fmt::Debug for Password {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("(hidden)")
    }
}

impl Password {
    fn mac(&self) -> Hmac<Sha1> {
        #[expect(clippy::expect_used, reason = "an HMAC takes a key of any length")]
        Hmac::new_from_slice(self.0.as_bytes()).expect("any length")
    }

    /// Over the values of the fields in the order of their names, and then the body.
    fn mac_of(&self, fields: &Fields, left_out: &[&str], body: &[u8]) -> Hmac<Sha1> {
        let mut signed: Vec<_> = fields.iter().filter(|(name, _)| !left_out.contains(name)).collect();
        signed.sort_by_key(|(name, _)| *name);
        signed.iter().fold(self.mac(), |mac, (_, value)| mac.chain_update(value)).chain_update(body)
    }

    /// Whether a Remoting request was signed with it.
    pub fn signed(&self, header: &Header, body: &[u8]) -> bool {
        let (mut given, text) = ([0; 32], header.fields.get(SIGNATURE).unwrap_or_default());
        let Some(given) = STANDARD.decode_slice(text, &mut given).ok().and_then(|size| given.get(..size)) else {
            return false;
        };
        let fits = |left_out| self.mac_of(&header.fields, left_out, body).verify_slice(given).is_ok();
        fits(&[SIGNATURE]) || header.version <= LAST_WITH_LATE_FIELD && fits(&[SIGNATURE, LATE_FIELD])
    }

    /// Whether `hex` is its signature of `text`, as gRPC clients make it of their date.
    pub fn signed_text(&self, text: &str, hex: &str) -> bool {
        let pairs = hex.as_bytes().chunks(2).map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok());
        pairs
            .collect::<Option<Vec<_>>>()
            .is_some_and(|given| self.mac().chain_update(text).verify_slice(&given).is_ok())
    }

    /// Compares in a time that does not tell how much of `guess` is right.
    pub fn is(&self, guess: &str) -> bool {
        let digest = |text: &str| Self::default().mac().chain_update(text);
        digest(&self.0).verify(&digest(guess).finalize().into_bytes()).is_ok()
    }
}

/// A user's name and password, which RocketMQ also calls an access key and a secret key.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
pub struct Credentials {
    /// The user's name.
    #[serde(alias = "username", alias = "accessKey")]
    pub user: String,
    /// The user's password.
    #[serde(alias = "secretKey")]
    pub password: Password,
}

impl Credentials {
    /// Of this user.
    pub fn new(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self { user: user.into(), password: Password(password.into()) }
    }

    /// The request with this user's name and signature.
    pub fn sign(&self, request: &Command) -> Command {
        let request = request.clone().field(USER, &self.user);
        let mac = self.password.mac_of(&request.header.fields, &[], &request.body);
        request.field(SIGNATURE, STANDARD.encode(mac.finalize().into_bytes()))
    }
}
