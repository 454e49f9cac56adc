//! Certificates and keys in PEM files, which are read again when they change.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_rustls::rustls::RootCertStore;
use tokio_rustls::rustls::crypto::ring::sign::any_supported_type;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};

use super::advice;

/// Several times a system's whole bundle of authorities.
const MAX_FILE_BYTES: u64 = 4 << 20;
/// A handshake looks at the files if none has for this long.
const CHECK_PERIOD: Duration = Duration::from_secs(1);
const ENCRYPTED_BEGIN: &str = "-----BEGIN ENCRYPTED PRIVATE KEY-----";
const ENCRYPTED_END: &str = "-----END ENCRYPTED PRIVATE KEY-----";
/// Marks a key that is encrypted in OpenSSL's traditional way.
const TRADITIONAL: &str = "Proc-Type: 4,ENCRYPTED";
const WRONG_KIND: &str = "holds no RSA key of 2048 to 4096 bits, P-256, P-384 or Ed25519 key";

/// A certificate and its private key.
#[derive(Clone, Default)]
pub struct Certificate {
    /// A PEM file: the certificate, then those that lead to its authority.
    pub chain: PathBuf,
    /// A PEM file, which may be the same one.
    pub key: PathBuf,
    /// For a key in encrypted PKCS#8.
    pub password: String,
}

impl std::fmt::Debug for Certificate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Certificate").field("chain", &self.chain).field("key", &self.key).finish_non_exhaustive()
    }
}

impl Certificate {
    pub(super) fn load(&self) -> io::Result<Arc<SingleCertAndKey>> {
        let chain = certificates(&self.chain)?;
        let Ok(key) = any_supported_type(&self.private_key()?) else {
            return Err(unusable(&self.key, format!("{WRONG_KIND}. {}", advice::NEW_PAIR)));
        };
        // A search, because rustls would parse the certificate and so refuse version 1, which older openssl makes.
        if let Some(own) = chain.first()
            && let Some(public) = key.public_key()
            && !own.windows(public.len()).any(|part| part == &*public)
        {
            return Err(unusable(&self.key, format!("is not the key of {}", self.chain.display())));
        }
        Ok(Arc::new(CertifiedKey::new(chain, key).into()))
    }

    fn private_key(&self) -> io::Result<PrivateKeyDer<'static>> {
        let bytes = read(&self.key)?;
        let text = String::from_utf8_lossy(&bytes);
        if let Some(pem) = encrypted_block(&text) {
            return self.decrypt(pem);
        }
        if text.contains(TRADITIONAL) {
            return Err(unusable(&self.key, advice::old_cipher(&self.key)));
        }
        PrivateKeyDer::from_pem_slice(&bytes).map_err(|_| unusable(&self.key, advice::no_key(&self.key, &bytes)))
    }

    fn decrypt(&self, pem: &str) -> io::Result<PrivateKeyDer<'static>> {
        let (_, document) =
            pkcs8::Document::from_pem(pem).map_err(|error| unusable(&self.key, format!("is damaged: {error}")))?;
        let encrypted = match pkcs8::EncryptedPrivateKeyInfo::try_from(document.as_bytes()) {
            Ok(encrypted) if encrypted.encryption_algorithm.pbes2().is_some() => encrypted,
            _ => return Err(unusable(&self.key, advice::old_cipher(&self.key))),
        };
        let Ok(key) = encrypted.decrypt(&self.password) else {
            let state = if self.password.is_empty() { "not set" } else { "wrong" };
            return Err(unusable(&self.key, format!("cannot be decrypted: its password is {state}")));
        };
        Ok(PrivateKeyDer::Pkcs8(key.as_bytes().to_vec().into()))
    }
}

/// The part of a PEM file that holds a key in encrypted PKCS#8.
fn encrypted_block(text: &str) -> Option<&str> {
    let start = text.find(ENCRYPTED_BEGIN)?;
    let end = text.find(ENCRYPTED_END)? + ENCRYPTED_END.len();
    text.get(start..end)
}

fn unusable(path: &Path, why: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("{} {why}", path.display()))
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
    read.map_err(|error| unusable(path, format!("cannot be read: {error}")))?;
    // Windows editors put a byte-order mark before the first line.
    match bytes.strip_prefix("\u{FEFF}".as_bytes()) {
        Some(rest) => Ok(rest.to_vec()),
        None => Ok(bytes),
    }
}

pub(super) fn certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let bytes = read(path)?;
    match CertificateDer::pem_slice_iter(&bytes).collect::<Result<Vec<_>, _>>() {
        Ok(all) if !all.is_empty() => Ok(all),
        _ => Err(unusable(path, advice::no_certificate(path, &bytes))),
    }
}

pub(super) fn authorities(path: &Path) -> io::Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(path)?);
    if roots.is_empty() {
        return Err(unusable(path, "holds no certificate that can be trusted"));
    }
    Ok(Arc::new(roots))
}

/// The authorities that this machine trusts, or those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name.
pub(super) fn system_authorities() -> io::Result<Arc<RootCertStore>> {
    let found = rustls_native_certs::load_native_certs();
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    if roots.is_empty() {
        let cause = found.errors.first().map_or(String::new(), |error| format!(" ({error})"));
        return Err(io::Error::other(format!(
            "this system has no root certificates{cause}: install them, or name a file of trusted authorities"
        )));
    }
    Ok(Arc::new(roots))
}

/// The files that one side's TLS is made from.
pub(super) fn paths(certificate: Option<&Certificate>, trusted: Option<&PathBuf>) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    if let Some(certificate) = certificate {
        paths.push(certificate.chain.clone());
        paths.push(certificate.key.clone());
    }
    if let Some(trusted) = trusted {
        paths.push(trusted.clone());
    }
    paths
}

/// Something made from files. It is made again when they have changed, and stays as it was if that fails.
pub(super) struct Reloaded<T> {
    paths: Vec<PathBuf>,
    make: Box<dyn Fn() -> io::Result<T> + Send + Sync>,
    latest: Mutex<Option<Made<T>>>,
}

struct Made<T> {
    value: Arc<T>,
    /// What each file held at the last check, if it could be read.
    contents: Vec<Option<Vec<u8>>>,
    checked_at: Instant,
}

impl<T> Reloaded<T> {
    /// Nothing is made before the first [`Reloaded::get`].
    pub fn new(paths: Vec<PathBuf>, make: impl Fn() -> io::Result<T> + Send + Sync + 'static) -> Self {
        Self { paths, make: Box::new(make), latest: Mutex::default() }
    }

    pub fn get(&self) -> io::Result<Arc<T>> {
        let mut latest = self.latest.lock();
        let Some(made) = &mut *latest else {
            let contents = self.contents();
            let value = Arc::new((self.make)()?);
            *latest = Some(Made { value: value.clone(), contents, checked_at: Instant::now() });
            return Ok(value);
        };
        if made.checked_at.elapsed() >= CHECK_PERIOD {
            self.reload_if_changed(made);
        }
        Ok(made.value.clone())
    }

    fn contents(&self) -> Vec<Option<Vec<u8>>> {
        self.paths.iter().map(|path| read(path).ok()).collect()
    }

    fn reload_if_changed(&self, made: &mut Made<T>) {
        made.checked_at = Instant::now();
        let contents = self.contents();
        if contents == made.contents {
            return;
        }
        made.contents = contents;
        match (self.make)() {
            Ok(value) => {
                made.value = Arc::new(value);
                tracing::info!("the files for TLS have changed, and new connections use them");
            }
            Err(error) => tracing::warn!(%error, "the files for TLS have changed, but the old ones stay in use"),
        }
    }
}
