//! The other node's end of a connection between two nodes.

use std::collections::VecDeque;
use std::sync::Arc;

use hmac::{Hmac, Mac};
use ogive_remoting::{Listener, Socket};
use parking_lot::Mutex;
use serde::Serialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// How both nodes name their shard.
pub const SHARD: &str = "cluster/shard";
/// The first byte of an answer that is no refusal.
pub const OK: u8 = 0;
const NONCE: [u8; 16] = [0; 16];

pub fn encode(value: impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(&value).unwrap()
}

/// Each method gives nothing once the connection has ended.
pub struct Wire(pub Socket);

impl Wire {
    async fn send(&mut self, message: &[u8]) -> Option<()> {
        let length = message.len() as u32;
        self.0.write_all(&[&length.to_le_bytes(), message].concat()).await.ok()
    }

    pub async fn receive(&mut self) -> Option<Vec<u8>> {
        let length = self.0.read_u32_le().await.ok()?;
        let mut message = vec![0; length as usize];
        self.0.read_exact(&mut message).await.ok()?;
        Some(message)
    }

    pub async fn call(&mut self, message: &[u8]) -> Option<Vec<u8>> {
        self.send(message).await?;
        self.receive().await
    }

    /// Does the caller's part of a sound greeting.
    pub async fn greet(&mut self) {
        let challenge = self.call(&encode((1_u8, SHARD, 0_u8, NONCE))).await.unwrap();
        let answer = self.call(&encode(proof("caller", [&NONCE, &challenge[1..]]))).await.unwrap();
        assert_eq!(answer[0], OK);
    }

    /// Does the callee's part.
    async fn admit(&mut self) -> Option<()> {
        let greeting = self.receive().await?;
        let callers_nonce = greeting.last_chunk::<16>()?;
        self.call(&encode((OK, NONCE))).await?;
        self.send(&encode((OK, proof("callee", [callers_nonce, &NONCE])))).await
    }

    /// Says whether each request has an answer that is no refusal.
    pub async fn ask(mut self, requests: Vec<&[u8]>) -> bool {
        self.greet().await;
        let mut is_accepted = true;
        for request in requests {
            is_accepted &= self.call(request).await.is_some_and(|answer| answer[0] == OK);
        }
        is_accepted
    }

    async fn answer(mut self, answers: Arc<Mutex<VecDeque<Vec<u8>>>>) -> Option<()> {
        self.admit().await?;
        loop {
            self.receive().await?;
            let answer = answers.lock().pop_front()?;
            self.send(&answer).await?;
        }
    }
}

fn proof(side: &str, nonces: [&[u8]; 2]) -> Vec<u8> {
    let mac = Hmac::<sha2::Sha256>::new_from_slice(b"").unwrap();
    mac.chain_update(side).chain_update(nonces.concat()).finalize().into_bytes().to_vec()
}

/// Gives these answers in turn, on whichever connection it is called.
pub async fn answer_calls(mut listener: Listener, answers: Vec<Vec<u8>>) {
    let answers = Arc::new(Mutex::new(VecDeque::from(answers)));
    while let Ok((socket, _)) = listener.accept().await {
        tokio::spawn(Wire(socket).answer(answers.clone()));
    }
}
