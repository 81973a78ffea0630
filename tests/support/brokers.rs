//! A RabbitMQ, NATS or Kafka server of one test's own, since tests kill and freeze them.

use std::process::{Child, Command, Stdio};

use async_nats::jetstream;
use futures_util::StreamExt;
use lapin::options::BasicConsumeOptions;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::site::free_address;
use super::{Value, eventually};

pub const PASSWORD: &str = "s3cret/pass";

pub struct Broker {
    kind: &'static str,
    pub dir: TempDir,
    pub ports: [u16; 4],
    processes: Vec<Child>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub key: String,
    pub id: String,
    pub media: String,
    pub body: Value,
}

impl Broker {
    /// With `tls`, `server.pem` in its folder is the root to trust.
    pub async fn new(kind: &'static str, tls: bool) -> Self {
        let mut ports = [(); 4].map(|()| free_address().port());
        ports[1] *= u16::from(tls);
        let mut broker = Self { kind, dir: TempDir::new().unwrap(), ports, processes: Vec::new() };
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        std::fs::write(broker.dir.path().join("server.pem"), made.cert.pem()).unwrap();
        std::fs::write(broker.dir.path().join("server.key"), made.signing_key.serialize_pem()).unwrap();
        if kind == "rabbitmq" {
            broker.processes.push(broker.command("epmd").spawn().unwrap());
        }
        broker.start().await;
        broker
    }

    /// Starts a second broker in this one's Kafka cluster.
    pub async fn second_kafka(&self) -> Self {
        let ports = [free_address().port(), 0, self.ports[2], 2];
        let mut node = Self { kind: "kafka", dir: TempDir::new().unwrap(), ports, processes: Vec::new() };
        node.start().await;
        node
    }

    /// Starts three NATS servers that are one cluster.
    pub async fn nats_cluster() -> Vec<Self> {
        let routes = [(); 3].map(|()| free_address().port());
        let mut cluster = Vec::new();
        for route in routes {
            let ports = [free_address().port(), 0, route, routes[0]];
            let mut node =
                Self { kind: "nats-node", dir: TempDir::new().unwrap(), ports, processes: Vec::new() };
            node.start().await;
            cluster.push(node);
        }
        cluster
    }

    fn command(&self, kind: &str) -> Command {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/setup/broker"));
        let log =
            std::fs::File::options().create(true).append(true).open(self.dir.path().join("out")).unwrap();
        command.arg(kind).arg(self.dir.path()).args(self.ports.map(|port| port.to_string()));
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        command
    }

    pub async fn start(&mut self) {
        self.processes.push(self.command(self.kind).spawn().unwrap());
        eventually("the broker", async || {
            let log = |_| std::fs::read_to_string(self.dir.path().join("out")).unwrap();
            std::net::TcpStream::connect(("127.0.0.1", self.ports[usize::from(self.ports[1] > 0)]))
                .map_err(log)
        })
        .await;
    }

    pub fn kill(&mut self) {
        let mut process = self.processes.pop().unwrap();
        process.kill().unwrap();
        process.wait().unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.processes.last().unwrap()), signal).unwrap();
    }

    pub fn control(&self, arguments: &[&str]) {
        assert!(self.command("rabbitmqctl").args(arguments).status().unwrap().success());
    }

    pub fn url(&self, scheme: &str) -> String {
        let port = self.ports[usize::from(matches!(scheme, "amqps" | "tls"))];
        format!("{scheme}://feedweir:s3cret%2Fpass@127.0.0.1:{port}")
    }

    pub async fn channel(&self) -> (lapin::Connection, lapin::Channel) {
        let connection = lapin::Connection::connect(&self.url("amqp"), Default::default()).await.unwrap();
        let channel = connection.create_channel().await.unwrap();
        (connection, channel)
    }

    /// Takes messages from a queue until so many different ones have come.
    pub async fn consume(&self, queue: &str, count: usize) -> Vec<Message> {
        let (_connection, channel) = self.channel().await;
        let options = BasicConsumeOptions { no_ack: true, ..Default::default() };
        let mut consumer =
            channel.basic_consume(queue.into(), "".into(), options, Default::default()).await.unwrap();
        let (mut messages, mut ids) = (Vec::new(), std::collections::HashSet::new());
        while ids.len() < count {
            let next = tokio::time::timeout(std::time::Duration::from_secs(60), consumer.next()).await;
            let delivery = next.unwrap_or_else(|_| panic!("{} of {count} came", ids.len())).unwrap().unwrap();
            let properties = &delivery.properties;
            assert_eq!((properties.delivery_mode(), properties.headers()), (&Some(2), &None));
            let [id, media] = [properties.message_id(), properties.content_type()]
                .map(|text| text.as_ref().unwrap().to_string());
            ids.insert(id.clone());
            let body = serde_json::from_slice(&delivery.data).unwrap();
            messages.push(Message { key: delivery.routing_key.to_string(), id, media, body });
        }
        messages
    }

    pub async fn jetstream(&self) -> jetstream::Context {
        drop(super::site::http());
        let mut options =
            async_nats::ConnectOptions::with_user_and_password("feedweir".into(), PASSWORD.into());
        if self.ports[1] > 0 {
            options = options.add_root_certificates(self.dir.path().join("server.pem"));
        }
        jetstream::new(
            options.connect(self.url(if self.ports[1] > 0 { "tls" } else { "nats" })).await.unwrap(),
        )
    }

    /// All that a stream holds.
    pub async fn stored(&self, stream: &str) -> Vec<Message> {
        let stream = self.jetstream().await.get_stream(stream).await.unwrap();
        let count = stream.cached_info().state.messages as usize;
        let consumer =
            stream.create_consumer(jetstream::consumer::pull::OrderedConfig::default()).await.unwrap();
        let read = |message: Result<jetstream::Message, _>| {
            let message = message.unwrap();
            let headers = message.headers.as_ref().unwrap();
            assert_eq!(headers.len() - usize::from(headers.get("Nats-Expected-Last-Msg-Id").is_some()), 3);
            let [id, media] =
                ["Nats-Msg-Id", "Content-Type"].map(|name| headers.get(name).unwrap().to_string());
            Message {
                key: message.subject.to_string(),
                id,
                media,
                body: serde_json::from_slice(&message.payload).unwrap(),
            }
        };
        consumer.messages().await.unwrap().take(count).map(read).collect().await
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        while !self.processes.is_empty() {
            self.kill();
        }
    }
}

/// The bodies in the order of their first arrival. A repeat must be the same in every respect.
pub fn first_arrivals(messages: &[Message]) -> Vec<Value> {
    let mut firsts = indexmap::IndexMap::new();
    for message in messages {
        assert_eq!(*firsts.entry(&message.id).or_insert(message), message);
    }
    firsts.values().map(|message| message.body.clone()).collect()
}
