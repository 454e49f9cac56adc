//! Just enough of a gRPC client: calls on one HTTP/2 connection.

use ::http::{HeaderMap, Request};
use bytes::{Buf, Bytes, BytesMut};
use h2::client::{ResponseFuture, SendRequest};
use h2::{RecvStream, SendStream};
use hmac::{Hmac, Mac};
use ogive_front_grpc::proto::receive_response::Part;
use ogive_front_grpc::proto::telemetry_frame::Content;
use ogive_front_grpc::proto::{
    self, AckResponse, ChangeInvisibleResponse, Code, Message, ReceiveRequest, ReceiveResponse, RouteResponse,
    SendResponse, SendResult, Settings, Status, StatusResponse, TelemetryFrame,
};
use tokio::net::TcpStream;
use tokio::task::AbortHandle;
use tokio::time::timeout;

use super::TOPIC;
use super::requests::{self, bodies, code, handle};
use crate::rig::{Node, PATIENCE};

/// A message as it goes on a stream.
pub fn framed(encoded: &[u8]) -> Bytes {
    [&[0][..], &(encoded.len() as u32).to_be_bytes(), encoded].concat().into()
}

/// One call that is under way.
pub struct Call {
    pub input: SendStream<Bytes>,
    head: Option<ResponseFuture>,
    output: Option<RecvStream>,
    unread: BytesMut,
}

impl Call {
    pub fn write(&mut self, message: &impl prost::Message) {
        self.input.send_data(framed(&message.encode_to_vec()), false).unwrap();
    }

    async fn output(&mut self) -> &mut RecvStream {
        if let Some(head) = self.head.take() {
            self.output = Some(timeout(PATIENCE, head).await.unwrap().unwrap().into_body());
        }
        self.output.as_mut().unwrap()
    }

    /// The next message, or nothing at the end of the answer.
    pub async fn next<M: prost::Message + Default>(&mut self) -> Option<M> {
        loop {
            if let Some(&[_, ref length @ ..]) = self.unread.first_chunk::<5>() {
                let length = u32::from_be_bytes(*length) as usize;
                if self.unread.len() >= 5 + length {
                    self.unread.advance(5);
                    return Some(M::decode(self.unread.split_to(length)).unwrap());
                }
            }
            let output = self.output().await;
            let data = timeout(PATIENCE, output.data()).await.unwrap()?.unwrap();
            output.flow_control().release_capacity(data.len()).unwrap();
            self.unread.extend_from_slice(&data);
        }
    }

    /// gRPC's own status. The answer must have no message left.
    pub async fn end(&mut self) -> u16 {
        assert_eq!(self.next::<proto::Empty>().await, None);
        let trailers = self.output().await.trailers().await.unwrap().unwrap();
        trailers["grpc-status"].to_str().unwrap().parse().unwrap()
    }

    /// The messages of a receive, of which there may be none, or its refusal.
    pub async fn received(mut self) -> Result<Vec<Message>, Status> {
        let mut parts = Vec::new();
        while let Some(response) = self.next::<ReceiveResponse>().await {
            parts.push(response.part.unwrap());
        }
        let Part::Status(status) = parts.remove(0) else { panic!("the status comes first") };
        if ![Code::Ok, Code::NoMessage].contains(&status.code()) {
            return Err(status);
        }
        assert!(matches!(parts.pop(), Some(Part::DeliveredAt(_))), "the time comes last");
        assert_eq!(parts.is_empty(), status.code() == Code::NoMessage);

        let messages = parts.into_iter().map(|part| match part {
            Part::Message(message) => message,
            other => panic!("{other:?} is among the messages"),
        });
        Ok(messages.collect())
    }

    /// What comes next on a telemetry stream.
    pub async fn notice(&mut self) -> Content {
        self.next::<TelemetryFrame>().await.unwrap().content.unwrap()
    }
}

/// A connection, and the headers of its calls.
#[derive(Clone)]
pub struct Client {
    requests: SendRequest<Bytes>,
    headers: HeaderMap,
    connection: AbortHandle,
}

impl Client {
    /// A new connection of the client with this id.
    pub async fn connect(node: &Node, id: &str) -> Self {
        let socket = TcpStream::connect(node.grpc_address()).await.unwrap();
        socket.set_nodelay(true).unwrap();
        let mut builder = h2::client::Builder::new();
        builder.initial_window_size(8 << 20).initial_connection_window_size(8 << 20);
        let (requests, connection) = builder.handshake(socket).await.unwrap();
        let client = Self { requests, headers: HeaderMap::new(), connection: tokio::spawn(connection).abort_handle() };
        client.with("x-mq-client-id", id).with("x-mq-language", "PYTHON")
    }

    /// The same connection, with a header for all its calls.
    pub fn with(&self, name: &'static str, value: &str) -> Self {
        let mut client = self.clone();
        client.headers.insert(name, value.try_into().unwrap());
        client
    }

    /// Another client on the same connection.
    pub fn named(&self, id: &str) -> Self {
        self.with("x-mq-client-id", id)
    }

    pub fn signed(&self, user: &str, password: &str) -> Self {
        const DATE: &str = "20260102T030405Z";
        let mac = Hmac::<sha1::Sha1>::new_from_slice(password.as_bytes()).unwrap().chain_update(DATE);
        let signature = mac.finalize().into_bytes();
        let proof = format!("MQv2-HMAC-SHA1 Credential={user}, SignedHeaders=x-mq-date-time, Signature={signature:X}");
        self.with("x-mq-date-time", DATE).with("authorization", &proof)
    }

    /// Closes the socket with no goodbye, as a process that is killed does.
    pub fn cut(&self) {
        self.connection.abort();
    }

    /// Starts a call. A method of another service is a whole path.
    pub async fn open(&self, method: &str) -> Call {
        let service = if method.starts_with('/') { "" } else { "/apache.rocketmq.v2.MessagingService/" };
        let mut request = Request::post(format!("http://localhost{service}{method}")).body(()).unwrap();
        *request.headers_mut() = self.headers.clone();
        let (head, input) = self.requests.clone().ready().await.unwrap().send_request(request, false).unwrap();
        Call { input, head: Some(head), output: None, unread: BytesMut::new() }
    }

    /// Starts a call whose stream holds these bytes and no more.
    pub async fn start_raw(&self, method: &str, stream: Bytes) -> Call {
        let mut call = self.open(method).await;
        // A call that is refused for its headers may have ended already.
        _ = call.input.send_data(stream, true);
        call
    }

    pub async fn start(&self, method: &str, request: &impl prost::Message) -> Call {
        self.start_raw(method, framed(&request.encode_to_vec())).await
    }

    /// Makes a call that has one response.
    pub async fn call<R: prost::Message + Default>(&self, method: &str, request: &impl prost::Message) -> R {
        let mut call = self.start(method, request).await;
        let response = call.next().await.expect("it is answered");
        assert_eq!(call.end().await, 0);
        response
    }

    /// The status of such a call.
    pub async fn status(&self, method: &str, request: &impl prost::Message) -> Status {
        self.call::<StatusResponse>(method, request).await.status.unwrap()
    }

    pub async fn code(&self, method: &str, request: &impl prost::Message) -> Code {
        self.status(method, request).await.code()
    }

    /// Calls are taken in their order, so this returns only once the connection's earlier ones are under way.
    pub async fn heartbeat(&self) {
        assert_eq!(self.code("Heartbeat", &proto::Empty {}).await, Code::Ok);
    }

    pub async fn route(&self, topic: &str) -> RouteResponse {
        self.call("QueryRoute", &requests::route(topic)).await
    }

    /// Sends settings, and gives the stream and the settings that have come back.
    pub async fn open_stream(&self, settings: Settings) -> (Call, Settings) {
        let mut stream = self.open("Telemetry").await;
        stream.write(&requests::telemetry(settings));
        let answer: TelemetryFrame = stream.next().await.unwrap();
        assert_eq!(code(&answer.status), Code::Ok, "{answer:?}");
        let Some(Content::Settings(settings)) = answer.content else { panic!("settings are answered with settings") };
        (stream, settings)
    }

    pub async fn send(&self, messages: impl IntoIterator<Item = Message>) -> SendResponse {
        self.call("SendMessage", &requests::send(messages)).await
    }

    /// The status of a send of one message.
    pub async fn try_publish(&self, message: Message) -> Status {
        self.send([message]).await.status.unwrap()
    }

    pub async fn publish(&self, message: Message) -> SendResult {
        let mut response = self.send([message]).await;
        assert_eq!(code(&response.status), Code::Ok, "{response:?}");
        response.entries.remove(0)
    }

    /// Sends a plain message for each body.
    pub async fn publish_all(&self, bodies: &[&str]) {
        let response = self.send(bodies.iter().map(|body| requests::message(body))).await;
        assert_eq!(code(&response.status), Code::Ok, "{response:?}");
    }

    pub async fn try_receive(&self, request: ReceiveRequest) -> Result<Vec<Message>, Status> {
        self.start("ReceiveMessage", &request).await.received().await
    }

    pub async fn receive(&self, request: ReceiveRequest) -> Vec<Message> {
        self.try_receive(request).await.unwrap()
    }

    /// Waits for the next message of the usual group and topic.
    pub async fn receive_one(&self) -> Message {
        self.receive(requests::receive(1)).await.pop().expect("a message comes")
    }

    /// What this receive is given without waiting.
    pub async fn poll(&self, request: ReceiveRequest) -> Vec<Message> {
        self.receive(ReceiveRequest { hold: Some(proto::Duration::default()), ..request }).await
    }

    /// Receives and acknowledges exactly these bodies in this order, with nothing after them.
    pub async fn consume(&self, request: ReceiveRequest, expected: &[&str]) {
        let mut consumed = Vec::new();
        while consumed.len() < expected.len() {
            let batch = self.receive(request.clone()).await;
            assert!(!batch.is_empty(), "only {:?} came", bodies(&consumed));
            for message in batch {
                let ack = proto::AckRequest { group: request.group.clone(), ..requests::ack_of(&message) };
                assert_eq!(self.code("AckMessage", &ack).await, Code::Ok);
                consumed.push(message);
            }
        }
        assert_eq!(bodies(&consumed), expected);
        assert_eq!(bodies(&self.poll(request).await), [""; 0]);
    }

    /// The same for the usual group and topic.
    pub async fn expect(&self, expected: &[&str]) {
        self.consume(requests::receive(32), expected).await;
    }

    pub async fn acknowledge(&self, message: &Message) -> Code {
        let response: AckResponse = self.call("AckMessage", &requests::ack(TOPIC, &[handle(message)])).await;
        assert_eq!(response.entries[0].status, response.status);
        code(&response.status)
    }

    /// Gives the message the handle that comes back, as SDKs do whatever the status.
    pub async fn change_invisible_time(&self, message: &mut Message, invisible_ms: u64) -> Code {
        let request = requests::change_invisible_time(message, invisible_ms);
        let response: ChangeInvisibleResponse = self.call("ChangeInvisibleDuration", &request).await;
        message.system.as_mut().unwrap().receipt_handle = Some(response.receipt_handle);
        code(&response.status)
    }
}
