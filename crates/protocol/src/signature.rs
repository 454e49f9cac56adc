//! How a client proves who it is: an HMAC-SHA1 that is keyed with its password.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, Mac};
use ogive_model::access::Password;
use serde::Deserialize;
use sha1::Sha1;

use crate::frame::{Command, Fields, Header};

/// The field that names the user.
pub const USER: &str = "AccessKey";
/// The field that holds the signature.
pub const SIGNATURE: &str = "Signature";
/// Clients up to this release, 4.9.3, add the field after it once they have signed.
const LAST_WITH_LATE_FIELD: i32 = 399;
const LATE_FIELD: &str = "_UNIQUE_KEY_QUERY";

fn mac(password: &Password) -> Hmac<Sha1> {
    #[expect(clippy::expect_used, reason = "an HMAC takes a key of any length")]
    Hmac::new_from_slice(password.0.as_bytes()).expect("any length")
}

/// Over the values of the fields in the order of their names, and then the body.
fn mac_of(password: &Password, fields: &Fields, left_out: &[&str], body: &[u8]) -> Hmac<Sha1> {
    let mut signed: Vec<_> = fields.iter().filter(|(name, _)| !left_out.contains(name)).collect();
    signed.sort_by_key(|(name, _)| *name);
    signed.iter().fold(mac(password), |mac, (_, value)| mac.chain_update(value)).chain_update(body)
}

/// Whether a Remoting request was signed with `password`.
pub fn is_signed(password: &Password, header: &Header, body: &[u8]) -> bool {
    let Some(text) = header.fields.get(SIGNATURE) else { return false };
    let mut buffer = [0; 32];
    let Ok(size) = STANDARD.decode_slice(text, &mut buffer) else { return false };
    let given = buffer.split_at(size).0;
    let fits = |left_out| mac_of(password, &header.fields, left_out, body).verify_slice(given).is_ok();
    fits(&[SIGNATURE]) || header.version <= LAST_WITH_LATE_FIELD && fits(&[SIGNATURE, LATE_FIELD])
}

/// Whether `hex` is the signature of `text` with `password`, as gRPC clients make it of their date.
pub fn is_text_signed(password: &Password, text: &str, hex: &str) -> bool {
    let pairs = hex.as_bytes().chunks(2).map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok());
    let Some(given) = pairs.collect::<Option<Vec<_>>>() else { return false };
    mac(password).chain_update(text).verify_slice(&given).is_ok()
}

/// 24 bits of a user's signature of `salt`. That tells whether two shards have one password for the user, and is too little
/// to sign with or to single out a password.
pub fn password_digest(user: &str, password: &Password, salt: &str) -> String {
    const CHARACTERS: usize = 4;
    let signature = STANDARD.encode(mac(password).chain_update(user).chain_update(salt).finalize().into_bytes());
    signature.chars().take(CHARACTERS).collect()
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
        let mac = mac_of(&self.password, &request.header.fields, &[], &request.body);
        request.field(SIGNATURE, STANDARD.encode(mac.finalize().into_bytes()))
    }
}
