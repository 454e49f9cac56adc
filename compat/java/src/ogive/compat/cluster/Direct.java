package ogive.compat.cluster;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.impl.CommunicationMode;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.client.impl.consumer.PullResultExt;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientIDSetter;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.common.sysflag.PullSysFlag;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.RequestCode;
import org.apache.rocketmq.remoting.protocol.ResponseCode;
import org.apache.rocketmq.remoting.protocol.body.ClusterInfo;
import org.apache.rocketmq.remoting.protocol.body.LockBatchRequestBody;
import org.apache.rocketmq.remoting.protocol.header.PullMessageRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.SendMessageRequestHeader;
import org.apache.rocketmq.remoting.protocol.route.BrokerData;
import org.apache.rocketmq.remoting.protocol.route.TopicRouteData;

/** The Java client's requests, sent to one address whatever the routes say. */
public record Direct(MQClientAPIImpl api, String address, int timeoutMillis) {
    static final long MASTER = 0;

    /** Sends a request that must succeed. */
    RemotingCommand call(int code, Map<String, ?> fields) throws Exception {
        RemotingCommand reply = ask(code, fields, null);
        assertEquals(ResponseCode.SUCCESS, reply.getCode(), reply.getRemark());
        return reply;
    }

    RemotingCommand ask(int code, Map<String, ?> fields, byte[] body) throws Exception {
        RemotingCommand request = RemotingCommand.createRequestCommand(code, null);
        fields.forEach((name, value) -> request.addExtField(name, value.toString()));
        request.setBody(body);
        return api.getRemotingClient().invokeSync(address, request, timeoutMillis);
    }

    // To a name server

    /** The addresses of a broker group, by id. */
    Map<Long, String> brokers(String brokerName) throws Exception {
        byte[] body = call(RequestCode.GET_BROKER_CLUSTER_INFO, Map.of()).getBody();
        BrokerData group = ClusterInfo.decode(body, ClusterInfo.class).getBrokerAddrTable().get(brokerName);
        return group == null ? Map.of() : group.getBrokerAddrs();
    }

    TopicRouteData route(String topic) throws Exception {
        byte[] body = call(RequestCode.GET_ROUTEINFO_BY_TOPIC, Map.of("topic", topic)).getBody();
        return TopicRouteData.decode(body, TopicRouteData.class);
    }

    // To a broker

    public SendResult send(Message message, MessageQueue queue) throws Exception {
        MessageClientIDSetter.setUniqID(message);
        SendMessageRequestHeader header = new SendMessageRequestHeader();
        header.setProducerGroup("direct");
        header.setTopic(queue.getTopic());
        header.setQueueId(queue.getQueueId());
        header.setDefaultTopic("TBW102");
        header.setDefaultTopicQueueNums(4);
        header.setSysFlag(0);
        header.setFlag(0);
        header.setBornTimestamp(System.currentTimeMillis());
        header.setProperties(MessageDecoder.messageProperties2String(message.getProperties()));
        return api.sendMessage(address, queue.getBrokerName(), message, header, timeoutMillis, CommunicationMode.SYNC,
            null, null);
    }

    PullResultExt pull(MessageQueue queue, long offset) throws Exception {
        PullMessageRequestHeader header = new PullMessageRequestHeader();
        header.setConsumerGroup("direct");
        header.setTopic(queue.getTopic());
        header.setQueueId(queue.getQueueId());
        header.setQueueOffset(offset);
        header.setMaxMsgNums(32);
        header.setSysFlag(PullSysFlag.buildSysFlag(false, false, true, false));
        header.setSubscription("*");
        header.setSubVersion(0L);
        header.setCommitOffset(0L);
        header.setSuspendTimeoutMillis(0L);
        PullResultExt result =
            (PullResultExt) api.pullMessage(address, header, timeoutMillis, CommunicationMode.SYNC, null);
        result.setMsgFoundList(result.getPullStatus() != PullStatus.FOUND ? List.of()
            : MessageDecoder.decodes(ByteBuffer.wrap(result.getMessageBinary())));
        return result;
    }

    /** Everything that this broker's copy of the queue holds now. */
    public List<MessageExt> stored(MessageQueue queue) throws Exception {
        List<MessageExt> messages = new ArrayList<>();
        PullResultExt result = pull(queue, 0);
        while (result.getPullStatus() == PullStatus.FOUND) {
            messages.addAll(result.getMsgFoundList());
            result = pull(queue, result.getNextBeginOffset());
        }
        return messages;
    }

    /** Commits an offset, and waits for the acknowledgement. */
    void commit(String group, MessageQueue queue, long offset) throws Exception {
        call(RequestCode.UPDATE_CONSUMER_OFFSET, Map.of("consumerGroup", group, "topic", queue.getTopic(),
            "queueId", queue.getQueueId(), "commitOffset", offset));
    }

    /** The group's offset, or -1 if it has none. */
    long committed(String group, MessageQueue queue) throws Exception {
        RemotingCommand reply = ask(RequestCode.QUERY_CONSUMER_OFFSET, Map.of("consumerGroup", group,
            "topic", queue.getTopic(), "queueId", queue.getQueueId(), "setZeroIfNotFound", false), null);
        if (reply.getCode() == ResponseCode.QUERY_NOT_FOUND) {
            return -1;
        }
        assertEquals(ResponseCode.SUCCESS, reply.getCode(), reply.getRemark());
        return Long.parseLong(reply.getExtFields().get("offset"));
    }

    /** Returns whether the client was granted the queue. */
    boolean lock(String group, String client, MessageQueue queue) throws Exception {
        LockBatchRequestBody request = new LockBatchRequestBody();
        request.setConsumerGroup(group);
        request.setClientId(client);
        request.setMqSet(Set.of(queue));
        return api.lockBatchMQ(address, request, timeoutMillis).contains(queue);
    }
}
