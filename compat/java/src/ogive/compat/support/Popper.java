package ogive.compat.support;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import ogive.compat.harness.Server;
import org.apache.rocketmq.client.consumer.AckCallback;
import org.apache.rocketmq.client.consumer.AckResult;
import org.apache.rocketmq.client.consumer.AckStatus;
import org.apache.rocketmq.client.consumer.PopCallback;
import org.apache.rocketmq.client.consumer.PopResult;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.common.constant.ConsumeInitMode;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.header.AckMessageRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.ChangeInvisibleTimeRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.ExtraInfoUtil;
import org.apache.rocketmq.remoting.protocol.header.PopMessageRequestHeader;

/** The 5.x client's POP requests, sent to one broker and waited for. */
public record Popper(MQClientAPIImpl api, String brokerName, String address, String topic, String group,
    int timeoutMillis) {
    private static final int POLL_MILLIS = 500;

    public Popper(MQClientAPIImpl api, String address, String topic, String group, int timeoutMillis) {
        this(api, Server.BROKER_NAME, address, topic, group, timeoutMillis);
    }

    /** A pop from every queue, for a group that starts at the first offset. */
    public PopMessageRequestHeader request(int count, Duration invisible) {
        PopMessageRequestHeader header = new PopMessageRequestHeader();
        header.setConsumerGroup(group);
        header.setTopic(topic);
        header.setQueueId(-1);
        header.setMaxMsgNums(count);
        header.setInvisibleTime(invisible.toMillis());
        header.setPollTime(POLL_MILLIS);
        header.setInitMode(ConsumeInitMode.MIN);
        return header;
    }

    public List<MessageExt> pop(PopMessageRequestHeader header) throws Exception {
        CompletableFuture<PopResult> reply = new CompletableFuture<>();
        header.setBornTime(System.currentTimeMillis());
        api.popMessageAsync(brokerName, address, header, timeoutMillis + header.getPollTime(),
            new PopCallback() {
                @Override
                public void onSuccess(PopResult result) {
                    reply.complete(result);
                }

                @Override
                public void onException(Throwable e) {
                    reply.completeExceptionally(e);
                }
            });
        List<MessageExt> messages = reply.get().getMsgFoundList();
        return messages == null ? List.of() : messages;
    }

    /** Returns whether the broker took it. */
    public boolean ack(MessageExt message) throws Exception {
        String[] parts = ExtraInfoUtil.split(handle(message));
        AckMessageRequestHeader header = new AckMessageRequestHeader();
        header.setConsumerGroup(group);
        header.setTopic(ExtraInfoUtil.getRealTopic(parts, topic, group));
        header.setQueueId(ExtraInfoUtil.getQueueId(parts));
        header.setOffset(ExtraInfoUtil.getQueueOffset(parts));
        header.setExtraInfo(handle(message));
        Reply reply = new Reply();
        api.ackMessageAsync(address, timeoutMillis, reply, header);
        return reply.get().getStatus() == AckStatus.OK;
    }

    public boolean ackBatch(List<MessageExt> messages) throws Exception {
        Reply reply = new Reply();
        api.batchAckMessageAsync(address, timeoutMillis, reply, topic, group,
            messages.stream().map(Popper::handle).toList());
        return reply.get().getStatus() == AckStatus.OK;
    }

    /** Returns whether the broker took it, and then gives the message its new handle. */
    public boolean changeInvisibleTime(MessageExt message, Duration invisible) throws Exception {
        String[] parts = ExtraInfoUtil.split(handle(message));
        ChangeInvisibleTimeRequestHeader header = new ChangeInvisibleTimeRequestHeader();
        header.setConsumerGroup(group);
        header.setTopic(ExtraInfoUtil.getRealTopic(parts, topic, group));
        header.setQueueId(ExtraInfoUtil.getQueueId(parts));
        header.setOffset(ExtraInfoUtil.getQueueOffset(parts));
        header.setExtraInfo(handle(message));
        header.setInvisibleTime(invisible.toMillis());
        Reply reply = new Reply();
        api.changeInvisibleTimeAsync(brokerName, address, header, timeoutMillis, reply);
        boolean taken = reply.get().getStatus() == AckStatus.OK;
        if (taken) {
            MessageAccessor.putProperty(message, MessageConst.PROPERTY_POP_CK, reply.get().getExtraInfo());
        }
        return taken;
    }

    private static String handle(MessageExt message) {
        return message.getProperty(MessageConst.PROPERTY_POP_CK);
    }

    private static final class Reply extends CompletableFuture<AckResult> implements AckCallback {
        @Override
        public void onSuccess(AckResult result) {
            complete(result);
        }

        @Override
        public void onException(Throwable e) {
            completeExceptionally(e);
        }
    }
}
