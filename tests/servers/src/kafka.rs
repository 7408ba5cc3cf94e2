//! A Kafka broker that is its own KRaft controller, in a small JVM.

use std::fs;
use std::ops::Deref;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewPartitions, NewTopic, ResourceSpecifier,
    TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::server::{PATIENCE, Server, free_port, output, wait_until, words};
use crate::tokens::{AUDIENCE, key_set};
use crate::{PASSWORD, USER};

const JARS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/kafka/libs");

/// Its main port takes anyone, in plain text.
pub struct Kafka {
    server: Server,
    /// Needs TLS, its own certificate from the client, and [`USER`] by PLAIN or SCRAM-SHA-512.
    pub secure_port: u16,
    /// Needs any of [`GUESTS`](Self::GUESTS) by PLAIN, who have only the rights that they are granted.
    pub guest_port: u16,
    /// Needs a token of a [`TokenService`](crate::TokenService), and another by the time that expires.
    pub oauth_port: u16,
}

impl Kafka {
    /// Their password is [`PASSWORD`].
    pub const GUESTS: [&str; 2] = ["guest", "stranger"];

    /// One for all the tests that leave it running. Each uses topics and groups of its own.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Kafka> = LazyLock::new(Kafka::new);
        &SHARED
    }

    /// It starts quickly, and stays slow.
    pub fn new() -> Self {
        Self::with_jvm("-Xmx256m -XX:TieredStopAtLevel=1")
    }

    pub fn with_jvm(flags: &str) -> Self {
        assert!(Path::new(JARS).exists(), "Kafka is not installed: run .ci/servers");
        let mut server = Server::new(false);
        let (port, secure_port, controller) = (server.port, free_port(), free_port());
        let guest_port = free_port();
        let oauth_port = free_port();
        fs::write(server.path("keys.json"), key_set()).unwrap();
        let keys = format!("file://{}", server.path("keys.json"));
        let oauth = "listener.name.oauth.oauthbearer";
        let guests = Self::GUESTS.map(|name| format!("user_{name}=\"{PASSWORD}\"")).join(" ");
        let pem = ["tls.key", "tls.crt"].map(|name| fs::read_to_string(server.path(name)).unwrap());
        fs::write(server.path("tls.pem"), pem.concat()).unwrap();
        let (security, secure) = ("org.apache.kafka.common.security", "listener.name.secure");
        // Unless it is named, this release's validator of tokens checks no signature.
        let properties = format!(
            "process.roles=broker,controller
            node.id=1
            log.dirs=data
            controller.quorum.voters=1@127.0.0.1:{controller}
            controller.listener.names=CONTROLLER
            inter.broker.listener.name=OPEN
            listeners=OPEN://127.0.0.1:{port},SECURE://127.0.0.1:{secure_port},GUEST://127.0.0.1:{guest_port},OAUTH://127.0.0.1:{oauth_port},CONTROLLER://127.0.0.1:{controller}
            listener.security.protocol.map=OPEN:PLAINTEXT,SECURE:SASL_SSL,GUEST:SASL_PLAINTEXT,OAUTH:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT
            sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512
            {secure}.plain.sasl.jaas.config={security}.plain.PlainLoginModule required user_{USER}=\"{PASSWORD}\";
            {secure}.scram-sha-512.sasl.jaas.config={security}.scram.ScramLoginModule required;
            {secure}.ssl.client.auth=required
            listener.name.guest.sasl.enabled.mechanisms=PLAIN
            listener.name.guest.plain.sasl.jaas.config={security}.plain.PlainLoginModule required {guests};
            listener.name.oauth.sasl.enabled.mechanisms=OAUTHBEARER
            {oauth}.sasl.jaas.config={security}.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub=\"broker\";
            {oauth}.sasl.server.callback.handler.class={security}.oauthbearer.OAuthBearerValidatorCallbackHandler
            {oauth}.connections.max.reauth.ms=3600000
            sasl.oauthbearer.jwt.validator.class={security}.oauthbearer.BrokerJwtValidator
            sasl.oauthbearer.jwks.endpoint.url={keys}
            sasl.oauthbearer.expected.audience={AUDIENCE}
            sasl.oauthbearer.clock.skew.seconds=0
            authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
            super.users=User:ANONYMOUS;User:{USER}
            ssl.keystore.type=PEM
            ssl.keystore.location=tls.pem
            ssl.truststore.type=PEM
            ssl.truststore.location=tls.crt
            auto.create.topics.enable=false
            offsets.topic.replication.factor=1
            offsets.topic.num.partitions=1
            transaction.state.log.replication.factor=1
            transaction.state.log.min.isr=1
            transaction.state.log.num.partitions=1
            broker.session.timeout.ms=4000
            broker.heartbeat.interval.ms=250
            log.cleaner.dedupe.buffer.size=2097152
            log.index.size.max.bytes=1048576
            num.network.threads=1
            num.io.threads=2
            background.threads=2"
        );
        fs::write(server.path("server.properties"), properties).unwrap();
        let java = |line: &str| {
            let jvm = words(&format!(
                "java {flags} -XX:+UseSerialGC -XX:-UsePerfData -Djava.io.tmpdir=. \
                 -Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={keys} -cp"
            ));
            [jvm, vec![format!("{JARS}/*")], words(line)].concat()
        };
        let format = format!(
            "kafka.tools.StorageTool format -c server.properties -t c3Rvcm0tbm9kZS10ZXN0cw \
             --add-scram SCRAM-SHA-512=[name={USER},password={PASSWORD}]"
        );
        output(&mut server.command(&java(&format))).unwrap();
        (server.words, server.ready) =
            (java("kafka.Kafka server.properties"), "Kafka Server started");
        server.start();
        Self { server, secure_port, guest_port, oauth_port }
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn oauth_address(&self) -> String {
        format!("127.0.0.1:{}", self.oauth_port)
    }

    pub fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.address()).set("reconnect.backoff.max.ms", "500");
        config
    }

    pub fn consumer(&self, group: &str) -> BaseConsumer {
        let mut config = self.config();
        config.set("group.id", group).set("enable.auto.commit", "false");
        config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10").create().unwrap()
    }

    fn admin<T>(
        &self,
        ask: impl AsyncFnOnce(&AdminClient<DefaultClientContext>, &AdminOptions) -> T,
    ) -> T {
        let options = AdminOptions::new().request_timeout(Some(PATIENCE));
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(ask(&self.config().create().unwrap(), &options))
    }

    pub fn create_topic(&self, topic: &str, partitions: i32, settings: &[(&str, &str)]) {
        let new = NewTopic::new(topic, partitions, TopicReplication::Fixed(1));
        let new = [settings.iter().fold(new, |new, (key, value)| new.set(key, value))];
        // It has no place for one while it is late with a heartbeat.
        wait_until("the topic is made", || {
            self.admin(async |admin, options| admin.create_topics(&new, options).await).unwrap()[0]
                .is_ok()
        });
        self.wait_for_partitions(topic, partitions);
    }

    pub fn delete_topic(&self, topic: &str) {
        let deleted =
            self.admin(async |admin, options| admin.delete_topics(&[topic], options).await);
        deleted.unwrap().remove(0).unwrap();
    }

    /// Deletes the topic, and makes an empty one of the same name.
    pub fn recreate_topic(&self, topic: &str, partitions: i32) {
        self.delete_topic(topic);
        self.create_topic(topic, partitions, &[]);
    }

    /// Replaces all of the topic's settings.
    pub fn configure(&self, topic: &str, settings: &[(&str, &str)]) {
        let new = AlterConfig::new(ResourceSpecifier::Topic(topic));
        let new = [settings.iter().fold(new, |new, (key, value)| new.set(key, value))];
        let altered = self.admin(async |admin, options| admin.alter_configs(&new, options).await);
        altered.unwrap().remove(0).unwrap();
    }

    pub fn delete_group(&self, group: &str) {
        let deleted =
            self.admin(async |admin, options| admin.delete_groups(&[group], options).await);
        deleted.unwrap().remove(0).unwrap();
    }

    pub fn add_partitions(&self, topic: &str, total: i32) {
        let new = [NewPartitions::new(topic, total as usize)];
        wait_until("the partitions are made", || {
            self.admin(async |admin, options| admin.create_partitions(&new, options).await).unwrap()
                [0]
            .is_ok()
        });
        self.wait_for_partitions(topic, total);
    }

    fn wait_for_partitions(&self, topic: &str, total: i32) {
        let consumer: BaseConsumer = self.config().create().unwrap();
        let serves = |it| consumer.fetch_watermarks(topic, it, Duration::from_secs(2)).is_ok();
        wait_until("the partitions serve", || (0..total).all(serves));
    }

    /// Deletes the records before `offset`, as retention does.
    pub fn delete_records(&self, topic: &str, partition: i32, offset: i64) {
        let list = list(topic, [partition], Offset::Offset(offset));
        self.admin(async |admin, options| admin.delete_records(&list, options).await).unwrap();
    }

    /// Writes each value once, to the partition that goes with it.
    pub fn produce<V: AsRef<[u8]>>(&self, topic: &str, values: impl IntoIterator<Item = (i32, V)>) {
        self.produce_with(&self.producer(&[]), topic, values);
    }

    /// Writes each value with its timestamp, in milliseconds since 1970.
    pub fn produce_timed<V: AsRef<[u8]>>(
        &self,
        topic: &str,
        values: impl IntoIterator<Item = (i32, i64, V)>,
    ) {
        let producer = self.producer(&[]);
        for (partition, millis, value) in values {
            let record = BaseRecord::<(), _>::to(topic).partition(partition).timestamp(millis);
            producer.send(record.payload(value.as_ref())).map_err(|(error, _)| error).unwrap();
        }
        producer.flush(PATIENCE).unwrap();
    }

    pub fn producer(&self, settings: &[(&str, &str)]) -> BaseProducer {
        let mut config = self.config();
        config.set("enable.idempotence", "true").set("queue.buffering.max.kbytes", "65536");
        settings.iter().fold(&mut config, |it, (key, value)| it.set(*key, *value)).create().unwrap()
    }

    pub fn produce_with<V: AsRef<[u8]>>(
        &self,
        producer: &BaseProducer,
        topic: &str,
        values: impl IntoIterator<Item = (i32, V)>,
    ) {
        for (partition, value) in values {
            let mut record =
                BaseRecord::<(), _>::to(topic).partition(partition).payload(value.as_ref());
            while let Err((error, again)) = producer.send(record) {
                assert!(producer.in_flight_count() > 0, "{error}");
                producer.poll(Duration::from_millis(5));
                record = again;
            }
        }
        producer.flush(PATIENCE).unwrap();
    }

    /// The key and value of each committed record, a partition at a time.
    pub fn read(&self, topic: &str) -> Vec<[Option<String>; 2]> {
        let text = |part: Option<Vec<u8>>| part.map(|it| String::from_utf8_lossy(&it).into());
        self.read_bytes(topic).into_iter().map(|record| record.map(text)).collect()
    }

    pub fn read_bytes(&self, topic: &str) -> Vec<[Option<Vec<u8>>; 2]> {
        let (consumer, mut records) = (self.consumer("reader"), Vec::new());
        let metadata = consumer.fetch_metadata(Some(topic), PATIENCE).unwrap();
        for partition in 0..metadata.topics()[0].partitions().len() as i32 {
            consumer.assign(&list(topic, [partition], Offset::Beginning)).unwrap();
            loop {
                match consumer.poll(PATIENCE).expect("the broker answers") {
                    Ok(it) => records.push([it.key(), it.payload()].map(|it| it.map(Vec::from))),
                    Err(KafkaError::PartitionEOF(_)) => break,
                    Err(_) => {}
                }
            }
        }
        records
    }

    /// The group's offset in each of the first partitions, or -1.
    pub fn committed(&self, group: &str, topic: &str, partitions: i32) -> Vec<i64> {
        let list = list(topic, 0..partitions, Offset::Invalid);
        let list = self.consumer(group).committed_offsets(list, PATIENCE).unwrap();
        list.elements().iter().map(|it| it.offset().to_raw().unwrap().max(-1)).collect()
    }

    /// As another program's consumer would.
    pub fn commit(&self, group: &str, topic: &str, partition: i32, offset: i64) {
        let (consumer, list) =
            (self.consumer(group), list(topic, [partition], Offset::Offset(offset)));
        wait_until("the group has a coordinator", || {
            consumer.commit(&list, CommitMode::Sync).is_ok()
        });
    }
}

fn list(
    topic: &str,
    partitions: impl IntoIterator<Item = i32>,
    offset: Offset,
) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    partitions.into_iter().for_each(|it| list.add_partition_offset(topic, it, offset).unwrap());
    list
}

impl Default for Kafka {
    fn default() -> Self {
        Self::new()
    }
}

impl Deref for Kafka {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}
