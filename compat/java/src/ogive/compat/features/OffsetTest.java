package ogive.compat.features;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.List;
import java.util.Map;
import ogive.compat.harness.Await;
import ogive.compat.harness.OgiveOnly;
import ogive.compat.support.Inbox;
import ogive.compat.support.OwnServer;
import ogive.compat.support.Scenario;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.junit.jupiter.api.Test;

/** Where a group starts, and how its offsets are kept and reset. */
class OffsetTest extends Scenario {
    @Test
    void newGroupReadsYoungTopicFromItsStart() throws Exception {
        createTopic(1);
        List<String> sent = sendAll(numbered("m", 3));
        start(lastOffsetMember()).expect(sent);
    }

    @Test
    @OgiveOnly("starts at 0 on a young topic, whatever the consumer asked for")
    void newGroupStartsAtItsTimestamp() throws Exception {
        createTopic(1);
        send("before");
        long nextSecond = (System.currentTimeMillis() / 1000 + 1) * 1000;
        Await.clockPasses(nextSecond);
        send("after");

        DefaultMQPushConsumer consumer = member();
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_TIMESTAMP);
        consumer.setConsumeTimestamp(UtilAll.timeMillisToHumanString3(nextSecond));
        start(consumer).expect("after");
    }

    @Test
    @OgiveOnly("has no such setting")
    @OwnServer("replayYoungTopics=false")
    void withoutReplayNewGroupStartsAtTheEndButReadsNewQueuesWhole() throws Exception {
        createTopic(1);
        send("before the group");
        DefaultMQPushConsumer first = lastOffsetMember();
        Inbox inbox = start(first);
        awaitQueues(first, 1);
        send("after");
        inbox.expect("after");
        first.shutdown();
        awaitCommitted(0, 2);

        createTopic(2);
        producer.send(message("in the new queue"), queue(1));
        start(lastOffsetMember()).expect("in the new queue");
    }

    @Test
    @OwnServer
    void offsetsSurviveCleanRestart() throws Exception {
        createTopic(1);
        sendAll(List.of("done", "to do"));
        commitForNewGroup(1);
        server.broker().stop();
        crash();
        consume().expect("to do");
    }

    @Test
    @OgiveOnly("writes offsets to disk every 5 s")
    @OwnServer
    void acknowledgedOffsetSurvivesCrash() throws Exception {
        createTopic(1);
        sendAll(List.of("done", "to do"));
        commitForNewGroup(1);
        crash();
        consume().expect("to do");
    }

    @Test
    void resetRewindsRunningConsumer() throws Exception {
        long time = sendAroundTime();
        Inbox inbox = consume();
        awaitCommitted(0, 2);

        assertEquals(Map.of(queue(0), 1L), admin.resetOffsetByTimestamp(topic, group, time, true));
        inbox.await(3);
        inbox.expect("before", "after", "after");
    }

    @Test
    void resetRewindsStoppedGroup() throws Exception {
        resetStoppedGroup();
        consume().expect("after");
    }

    @Test
    @OgiveOnly("keeps a reset in memory until the next pull")
    @OwnServer
    void resetSurvivesCrash() throws Exception {
        resetStoppedGroup();
        crash();
        consume().expect("after");
    }

    @Test
    @OgiveOnly("ignores isForce")
    void unforcedResetSkipsNothing() throws Exception {
        long time = sendAroundTime();
        commitForNewGroup(0);
        admin.resetOffsetByTimestamp(topic, group, time, false);
        consume().expect("before", "after");
    }

    private long sendAroundTime() throws Exception {
        createTopic(1);
        send("before");
        long time = Await.freshMillis();
        send("after");
        return time;
    }

    private void resetStoppedGroup() throws Exception {
        long time = sendAroundTime();
        commitForNewGroup(2);
        assertEquals(Map.of(queue(0), 1L), admin.resetOffsetByTimestamp(topic, group, time, true));
    }

    @SuppressWarnings("deprecation") // The pull consumer.
    private void commitForNewGroup(long offset) throws Exception {
        DefaultMQPullConsumer creator = pullConsumer(group);
        creator.pull(queue(0), "*", 0, 1);
        creator.shutdown();
        commit(0, offset);
    }
}
