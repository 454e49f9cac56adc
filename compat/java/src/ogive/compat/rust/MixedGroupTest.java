package ogive.compat.rust;

import static ogive.compat.harness.Await.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import ogive.compat.harness.Await;
import ogive.compat.harness.Child;
import ogive.compat.support.Scenario;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.body.Connection;
import org.junit.jupiter.api.Test;

/** Rust and Java members in one group, each in a process of its own. */
class MixedGroupTest extends Scenario {
    private static final int QUEUES = 11;

    private final List<Child> members = new ArrayList<>();
    private List<String> options;
    private int rounds;

    @Test
    void everyQueueHasOneReaderThroughJoinsAndKills() throws Exception {
        options = List.of("average");
        createTopic(QUEUES);
        Child java = java();
        Child rust = rust();
        settle(2);
        Child secondJava = java();
        rust();
        settle(4);
        rust.kill();
        settle(3);
        java.kill();
        settle(2);
        rust();
        secondJava.kill();
        settle(2);
    }

    @Test
    void bothDealInACircleAlike() throws Exception {
        divide("circle");
    }

    @Test
    void bothHashAlike() throws Exception {
        divide("hash");
    }

    @Test
    void locksPassBetweenThemAndNothingComesTwice() throws Exception {
        options = List.of("average", "orderly");
        createTopic(QUEUES);
        Child rust = rust();
        settle(1);
        Child java = java();
        settle(2);
        rust.stop();
        settle(1);
        rust();
        settle(2);
        java.stop();
        settle(1);
        assertEquals(rounds * QUEUES, bodies("").size());
    }

    private void divide(String allocation) throws Exception {
        options = List.of(allocation);
        createTopic(QUEUES);
        java();
        rust();
        rust();
        settle(3);
    }

    private Child java() throws IOException {
        Path folder = Child.newFolder("java-member");
        return join(folder, Child.javaClient(folder, System.getProperty("java.class.path"),
            "-Drocketmq.client.rebalance.waitInterval=1000", "-Drocketmq.client.unlockDelayTimeMills=1000",
            JavaMember.class.getName()));
    }

    private Child rust() throws IOException {
        return join(Child.newFolder("rust-member"), List.of(ExampleTest.example("member")));
    }

    private Child join(Path folder, List<String> program) throws IOException {
        List<String> command = new ArrayList<>(program);
        command.addAll(List.of(server.nameServerAddress(), topic, group));
        command.addAll(options);
        // The Rust example ends if its first request takes more than the default 3 s.
        Child member = closeLater(Await.result(() -> new Child(folder, command, "started")));
        members.add(member);
        return member;
    }

    /** Waits until each member reads the share that Java's strategy gives it, then sends to every queue. */
    private void settle(int count) throws Exception {
        List<MessageQueue> queues = IntStream.range(0, QUEUES).mapToObj(this::queue).toList();
        eventually(() -> {
            List<String> ids = admin.examineConsumerConnectionInfo(group).getConnectionSet().stream()
                .map(Connection::getClientId).sorted().toList();
            assertEquals(count, ids.size());
            for (String id : ids) {
                List<MessageQueue> share = JavaMember.strategy(options.get(0)).allocate(group, id, queues, ids);
                assertEquals(Set.copyOf(share), reads(id), id);
            }
        });
        String round = "round" + ++rounds + "-";
        List<String> sent = numbered(round, QUEUES);
        for (int id = 0; id < QUEUES; id++) {
            producer.send(message(sent.get(id)), queue(id));
        }
        IntStream.range(0, QUEUES).forEach(id -> awaitCommitted(id, rounds));
        assertEquals(sent.stream().sorted().toList(), bodies(round));
    }

    /** The queues that a member says it reads. */
    private Set<MessageQueue> reads(String id) throws Exception {
        return admin.getConsumerRunningInfo(group, id, false).getMqTable().entrySet().stream()
            .filter(entry -> entry.getKey().getTopic().equals(topic) && !entry.getValue().isDroped())
            .map(entry -> entry.getKey()).collect(Collectors.toSet());
    }

    /** What all members, living or dead, have printed of the bodies that start like this. */
    private List<String> bodies(String prefix) throws IOException {
        List<String> bodies = new ArrayList<>();
        for (Child member : members) {
            member.stdout().lines().filter(line -> line.startsWith("body " + prefix))
                .forEach(line -> bodies.add(line.substring("body ".length())));
        }
        return bodies.stream().sorted().toList();
    }
}
