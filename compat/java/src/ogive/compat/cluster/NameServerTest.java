package ogive.compat.cluster;

import static java.nio.charset.StandardCharsets.UTF_8;
import static ogive.compat.harness.Await.eventually;
import static ogive.compat.harness.Server.BROKER_NAME;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import ogive.compat.harness.Node;
import ogive.compat.harness.OgiveOnly;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.remoting.protocol.RequestCode;
import org.apache.rocketmq.remoting.protocol.body.RegisterBrokerBody;
import org.junit.jupiter.api.Test;

class NameServerTest extends ClusterScenario {
    @Test
    void eachNameServerServesAloneAndIsRefilledAfterRestart() throws Exception {
        Node second = anotherNameServer();
        String both = nameServerAddress() + ";" + second.address();
        Node broker = startAll(List.of(broker("master", "namesrvAddr=" + both)));
        createTopic(1);
        awaitRoute(second, topic, broker);

        nameServer.kill();
        DefaultMQProducer sender = configure(new DefaultMQProducer(unique("producer")));
        sender.setNamesrvAddr(both);
        sender.start();
        closeLater(sender::shutdown);
        eventually(() -> sender.send(message("through the second")));
        String later = createTopicAt(broker);
        awaitRoute(second, later, broker);

        nameServer.start();
        awaitRoute(nameServer, topic, broker);
        awaitRoute(nameServer, later, broker);
    }

    @Test
    @OgiveOnly("registers at least once a minute, so no test can tell why it did")
    void changesAndRestartsDoNotWaitForThePeriod() throws Exception {
        Node broker = startAll(List.of(broker("master", "registerNameServerPeriod=3600000")));
        String created = createTopicAt(broker);
        awaitRoute(nameServer, created, broker);

        nameServer.kill();
        awaitRoute(nameServer.start(), created, broker);
    }

    @Test
    @OgiveOnly("registers at most every 10 s")
    void brokerRegistersAgainEachPeriod() throws Exception {
        Node broker = startAll(List.of(broker("master", "registerNameServerPeriod=500")));
        createTopic(1);
        at(nameServer).call(RequestCode.DELETE_TOPIC_IN_NAMESRV, Map.of("topic", topic));
        awaitRoute(nameServer, topic, broker);
    }

    @Test
    void brokerLeavesWhenKilledOrStopped() throws Exception {
        List<Node> broker = List.of(broker("master"));
        startAll(broker).kill();
        awaitNoBroker();
        startAll(broker).process().stop();
        awaitNoBroker();
    }

    @Test
    void silentBrokerLeavesAfterItsTimeout() throws Exception {
        RegisterBrokerBody body = new RegisterBrokerBody();
        for (String name : List.of(topic, "TBW102")) {
            body.getTopicConfigSerializeWrapper().getTopicConfigTable().put(name, new TopicConfig(name));
        }
        long before = System.currentTimeMillis();
        Map<String, ?> fields = Map.of("clusterName", "DefaultCluster", "brokerName", BROKER_NAME, "brokerId", 0,
            "brokerAddr", "127.0.0.1:1", "haServerAddr", "127.0.0.1:2", "heartbeatTimeoutMillis", 3000);
        assertEquals(0, at(nameServer).ask(RequestCode.REGISTER_BROKER, fields, body.encode(false)).getCode());

        awaitNoBroker();
        assertTrue(System.currentTimeMillis() >= before + 3000, "it left early");
    }

    @Test
    @OgiveOnly("is too slow to start for what this shows")
    void addressesComeFromFlagOrEnvironment() throws Exception {
        startAll(List.of(broker("flag", "namesrvAddr=").flags("-n", nameServerAddress()),
            slave("environment", "namesrvAddr=").through(List.of("env", "NAMESRV_ADDR=" + nameServerAddress()))));
        assertEquals(2, at(nameServer).brokers(BROKER_NAME).size());
    }

    @Test
    @OgiveOnly("takes the address server's name from a system property, and asks it every 2 minutes")
    void addressServerIsFollowedAndItsLastListKept() throws Exception {
        AtomicReference<String> list = new AtomicReference<>(nameServerAddress());
        AtomicInteger failures = new AtomicInteger();
        HttpServer http = HttpServer.create(new InetSocketAddress(LOOPBACK, 0), 0);
        http.createContext("/rocketmq/nsaddr", exchange -> {
            String line = list.get();
            // The error's text looks like an address, to catch a broker that ignores the status.
            byte[] body = ((line == null ? "127.0.0.1:1" : line) + "\n").getBytes(UTF_8);
            exchange.sendResponseHeaders(line == null ? 503 : 200, body.length);
            exchange.getResponseBody().write(body);
            exchange.close();
            failures.addAndGet(line == null ? 1 : 0);
        });
        http.start();
        closeLater(() -> http.stop(0));
        Node broker = startAll(List.of(broker("master", "namesrvAddr=", "fetchNamesrvAddrByAddressServer=true",
            "rmqAddressServerDomain=" + LOOPBACK + ":" + http.getAddress().getPort())));
        createTopic(1);

        Node second = anotherNameServer();
        list.set(nameServerAddress() + ";" + second.address());
        awaitRoute(second, topic, broker);

        list.set(null);
        eventually(() -> assertTrue(failures.get() > 0));
        second.kill();
        awaitRoute(second.start(), topic, broker);
        awaitRoute(nameServer, createTopicAt(broker), broker);
    }

    private Node anotherNameServer() throws IOException {
        Node node = closeLater(Node.nameServer(topic, LOOPBACK)).start();
        eventually(() -> at(node).brokers(BROKER_NAME));
        return node;
    }

    private String createTopicAt(Node broker) throws Exception {
        String name = unique("topic");
        admin.createAndUpdateTopicConfig(broker.address(), new TopicConfig(name));
        return name;
    }

    private void awaitRoute(Node asked, String name, Node broker) {
        eventually(() -> assertEquals(Map.of(Direct.MASTER, broker.address()),
            at(asked).route(name).getBrokerDatas().get(0).getBrokerAddrs()));
    }

    private void awaitNoBroker() {
        eventually(() -> assertEquals(Map.of(), at(nameServer).brokers(BROKER_NAME)));
    }
}
