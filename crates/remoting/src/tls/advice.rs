//! Why a certificate or a key cannot be used, and the command that makes one which can.

use std::io;
use std::path::Path;

use tokio_rustls::rustls::{CertificateError, Error};

/// The first bytes of a key store in JKS and in JCEKS.
const JAVA_KEY_STORES: [&[u8]; 2] = [b"\xFE\xED\xFE\xED", b"\xCE\xCE\xCE\xCE"];
/// How DER starts a structure, and what follows its length in PKCS#12 (version 3) and in PKCS#7 (its identifier).
const SEQUENCE: u8 = 0x30;
const PKCS_12: &[u8] = b"\x02\x01\x03";
const PKCS_7: &[u8] = b"\x06\x09\x2A\x86\x48\x86\xF7\x0D\x01\x07\x02";

pub(super) const NEW_PAIR: &str = "No command converts a key to another kind. Make a key and a request for its \
    certificate with `openssl req -newkey rsa:2048 -nodes -subj /CN=NAME -keyout new.key -out new.csr`";

/// A text as one word of a shell's command.
fn quoted(text: String) -> String {
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c));
    if is_plain { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// A path as a shell takes it, and that of the converted file beside it.
fn old_and_new(path: &Path) -> (String, String) {
    let old = quoted(path.display().to_string());
    let new = quoted(format!("{}.new.pem", path.display()));
    (old, new)
}

fn has_label(bytes: &[u8], label: &str) -> bool {
    String::from_utf8_lossy(bytes).contains(&format!("-----BEGIN {label}-----"))
}

/// What the outermost structure of a file in DER holds.
fn der_contents(bytes: &[u8]) -> Option<&[u8]> {
    let [SEQUENCE, length, rest @ ..] = bytes else { return None };
    // A length from 0x80 on counts the further bytes that hold the true length.
    let length_bytes = usize::from(length.saturating_sub(0x80));
    rest.get(length_bytes..)
}

/// For a file that holds certificates and keys together.
fn key_store(path: &Path, bytes: &[u8]) -> Option<String> {
    let (old, new) = old_and_new(path);
    let unpack = |store: &str| format!("openssl pkcs12 -legacy -nodes -in {store} -out {new}");
    if JAVA_KEY_STORES.iter().any(|start| bytes.starts_with(start)) {
        let export = format!("keytool -importkeystore -srckeystore {old} -destkeystore new.p12 -deststoretype pkcs12");
        return Some(format!("is a Java key store. Convert it to PEM with `{export} && {}`", unpack("new.p12")));
    }
    if der_contents(bytes)?.starts_with(PKCS_12) {
        return Some(format!("is in PKCS#12. Convert it to PEM with `{}`", unpack(&old)));
    }
    None
}

/// Completes a sentence about a file in which no certificate was found.
pub(super) fn no_certificate(path: &Path, bytes: &[u8]) -> String {
    if let Some(advice) = key_store(path, bytes) {
        return advice;
    }
    let (form, command) = match der_contents(bytes) {
        Some(contents) if contents.starts_with(PKCS_7) => ("PKCS#7", "pkcs7 -print_certs -inform der"),
        Some(_) => ("DER", "x509 -inform der"),
        None if has_label(bytes, "PKCS7") => ("PKCS#7", "pkcs7 -print_certs"),
        None if has_label(bytes, "TRUSTED CERTIFICATE") => ("OpenSSL's trusted form", "x509"),
        None if has_label(bytes, "CERTIFICATE REQUEST") => {
            return "holds no certificate, but a request for one, which an authority must sign first".into();
        }
        None => return "holds no certificate in PEM".into(),
    };
    let (old, new) = old_and_new(path);
    format!("is in {form}. Convert it to plain PEM with `openssl {command} -in {old} -out {new}`")
}

/// Completes a sentence about a file in which no key was found.
pub(super) fn no_key(path: &Path, bytes: &[u8]) -> String {
    let (old, new) = old_and_new(path);
    if let Some(advice) = key_store(path, bytes) {
        advice
    } else if der_contents(bytes).is_some() {
        format!("is in DER. Convert it to PEM with `openssl pkey -inform der -in {old} -out {new}`")
    } else if has_label(bytes, "DSA PRIVATE KEY") {
        format!("holds a DSA key. {NEW_PAIR}")
    } else {
        "holds no private key in PEM".into()
    }
}

/// Completes a sentence about a key that is encrypted in an old way.
pub(super) fn old_cipher(path: &Path) -> String {
    let (old, new) = old_and_new(path);
    format!(
        "is encrypted in a way that Ogive does not read. Convert it, with the same password, by \
         `openssl pkcs8 -topk8 -v2 aes256 -provider default -provider legacy -in {old} -out {new}`"
    )
}

/// A handshake's error, and the cure if the other side's certificate has one.
pub(super) fn explained(error: &io::Error) -> String {
    const SIGN_AGAIN: &str = "Have its authority sign it again with `echo basicConstraints=CA:FALSE > v3.ext && \
        openssl x509 -x509toreq -in OLD.pem -signkey OLD.key | \
        openssl x509 -req -CA CA.pem -CAkey CA.key -CAcreateserial -days 365 -extfile v3.ext -out NEW.pem`. For a \
        server, put its subjectAltName in v3.ext too";
    let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
    let Some(Error::InvalidCertificate(CertificateError::Other(cause))) = cause else { return error.to_string() };
    match cause.0.downcast_ref() {
        Some(webpki::Error::UnsupportedCertVersion) => {
            format!("its certificate is of X.509 version 1, and only version 3 can be verified. {SIGN_AGAIN}")
        }
        Some(webpki::Error::CaUsedAsEndEntity) => {
            format!(
                "its certificate is that of an authority, which cannot also be a client's or a server's. {SIGN_AGAIN}"
            )
        }
        _ => error.to_string(),
    }
}
