package ogive.compat.cluster;

import static ogive.compat.harness.Await.eventually;
import static ogive.compat.harness.Server.BROKER_NAME;
import static org.apache.rocketmq.client.producer.SendStatus.FLUSH_SLAVE_TIMEOUT;
import static org.apache.rocketmq.client.producer.SendStatus.SEND_OK;
import static org.apache.rocketmq.client.producer.SendStatus.SLAVE_NOT_AVAILABLE;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.stream.Stream;
import ogive.compat.harness.Node;
import ogive.compat.harness.OgiveOnly;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.Test;

@SuppressWarnings("deprecation") // The pull consumer.
class SlaveTest extends ClusterScenario {
    @Test
    @OgiveOnly("says SEND_OK with no slave, unless it has inSyncReplicas=2")
    void synchronousMasterSaysWhatItsSlaveDid() throws Exception {
        Node master = startAll(List.of(broker("master", "brokerRole=SYNC_MASTER", "slaveTimeout=1000")));
        createTopic(1);
        assertEquals(SLAVE_NOT_AVAILABLE, status("alone"));

        Node slave = slave("slave").start();
        eventually(() -> assertEquals(SEND_OK, status("joined")));
        slave.freeze();
        assertEquals(FLUSH_SLAVE_TIMEOUT, status("slow"));
        slave.kill();
        eventually(() -> assertEquals(SLAVE_NOT_AVAILABLE, status("gone")));

        slave.start();
        eventually(() -> assertEquals(SEND_OK, status("safe")));
        master.kill();
        awaitCopied(slave, List.of("alone", "joined", "slow", "gone", "safe"));
    }

    @Test
    @OgiveOnly("serves pulls from a slave only with slaveReadEnable")
    void slaveServesWithoutItsMaster() throws Exception {
        Node master = startAll(List.of(broker("master")));
        createTopic(1);
        Node slave = slave("slave").start();
        List<String> sent = sendAll(numbered("m", 10));
        awaitCopied(slave, sent);
        killMaster(master, slave);

        consume().expect(sent);
        eventually(() -> assertEquals(sent.size(), at(slave).committed(group, queue(0))));
        assertThrows(MQBrokerException.class, () -> at(slave).send(message("refused"), queue(0)));
    }

    @Test
    @OgiveOnly("overwrites the slave's offsets with the master's")
    void progressOnSlaveSurvivesItsRestartAndTheMastersReturn() throws Exception {
        Node slave = slave("slave");
        Node master = startAll(List.of(broker("master"), slave));
        createTopic(1);
        sendAll(numbered("m", 10));
        at(master).commit(group, queue(0), 2);
        eventually(() -> assertEquals(2, at(slave).committed(group, queue(0))));
        killMaster(master, slave);

        at(slave).commit(group, queue(0), 8);
        slave.kill();
        slave.start();
        eventually(() -> assertEquals(8, at(slave).committed(group, queue(0))));

        master.start();
        eventually(() -> assertEquals(8, at(master).committed(group, queue(0))));
        DefaultMQPushConsumer consumer = member();
        start(consumer).expect("m8", "m9");
        consumer.shutdown();
        eventually(() -> assertEquals(10, at(slave).committed(group, queue(0))));
    }

    @Test
    void consumerFarBehindIsSentToSlave() throws Exception {
        String[] settings = {"slaveReadEnable=true", "accessMessageInMemoryMaxRatio=0"};
        Node master = startAll(List.of(broker("master", settings)));
        createTopic(1);
        Node slave = slave("slave", settings).start();
        List<String> sent = sendAll(numbered("m", 100));
        awaitCopied(slave, sent);
        awaitLeader(List.of(master, slave));
        assertEquals(1, at(master).pull(queue(0), 0).getSuggestWhichBrokerId());
        assertEquals(0, at(slave).pull(queue(0), sent.size()).getSuggestWhichBrokerId());

        awaitProducerKnows(master);
        DefaultMQPullConsumer consumer = pullConsumer(group);
        assertEquals(List.of("m0"), bodies(consumer.pull(queue(0), "*", 0, 1).getMsgFoundList()));
        master.freeze();
        assertEquals(List.of("m1"), bodies(consumer.pull(queue(0), "*", 1, 1).getMsgFoundList()));
        master.thaw();
    }

    @Test
    @OgiveOnly("is too slow to start for what this shows")
    void consumerStaysWithMasterWithoutSlaveReadEnable() throws Exception {
        Node slave = slave("slave");
        Node master = startAll(List.of(broker("master", "accessMessageInMemoryMaxRatio=0"), slave));
        createTopic(1);
        awaitCopied(slave, sendAll(numbered("m", 100)));
        assertEquals(0, at(master).pull(queue(0), 0).getSuggestWhichBrokerId());
    }

    @Test
    @OgiveOnly("gives an empty slave only its last segment")
    void emptySlaveCopiesAllAfterTheOldestSegmentsAreGone() throws Exception {
        Node master = startAll(List.of(broker("master", "mappedFileSizeCommitLog=65536")));
        MessageQueue filler = new MessageQueue(unique("filler"), BROKER_NAME, 0);
        updateTopic(new TopicConfig(filler.getTopic(), 1, 1, 6));
        createTopic(1);
        at(master).commit(group, queue(0), 0);
        for (int i = 0; i < 12; i++) {
            eventually(() -> at(master).send(new Message(filler.getTopic(), noise(20_000)), filler));
        }
        Queue<String> acknowledged = new ConcurrentLinkedQueue<>(sendAll(numbered("x".repeat(2000), 100)));
        List<Path> segments = segments(master);
        admin.deleteTopicInBroker(Set.of(master.address()), filler.getTopic());
        Repeater sender = keepSending(acknowledged);
        eventually(() -> assertFalse(segments(master).containsAll(segments), "no segment is gone"));

        Node slave = slave("slave", "haMasterAddress=" + master.replicationAddress()).start();
        awaitCopied(slave, List.copyOf(acknowledged));
        sender.awaitSuccess();
        sender.close();
        sender.assertNoFailure();
        eventually(() -> assertEquals(List.copyOf(acknowledged), bodies(at(slave).stored(queue(0)))));
        assertEquals(0, at(slave).committed(group, queue(0)));
    }

    @Test
    @OgiveOnly("leaves such a slave running, and stuck")
    void slaveOfWipedMasterStopsAndKeepsItsData() throws Exception {
        Node slave = slave("slave");
        Node master = startAll(List.of(broker("master"), slave));
        createTopic(1);
        List<String> sent = sendAll(numbered("m", 10));
        awaitCopied(slave, sent);

        master.wipe();
        master.start();
        eventually(() -> assertFalse(slave.process().isAlive()));
        assertNotEquals(0, slave.process().awaitExit());

        master.kill();
        awaitCopied(slave.start(), sent);
    }

    private SendStatus status(String body) throws Exception {
        return producer.send(message(body)).getSendStatus();
    }

    private void killMaster(Node master, Node slave) {
        master.kill();
        eventually(() -> assertEquals(Map.of(1L, slave.address()), at(nameServer).brokers(BROKER_NAME)));
    }

    private static List<Path> segments(Node node) throws Exception {
        try (Stream<Path> files = Files.list(node.store().resolve("commitlog"))) {
            return files.toList();
        }
    }
}
