package ogive.compat.support;

import java.util.function.Function;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Ends a local transaction as the argument of its send says, and answers the broker's checks with {@code onCheck}. */
public record Verdicts(Function<MessageExt, LocalTransactionState> onCheck) implements TransactionListener {
    @Override
    public LocalTransactionState executeLocalTransaction(Message message, Object verdict) {
        return (LocalTransactionState) verdict;
    }

    @Override
    public LocalTransactionState checkLocalTransaction(MessageExt message) {
        return onCheck.apply(message);
    }
}
