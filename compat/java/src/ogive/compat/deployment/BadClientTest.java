package ogive.compat.deployment;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.DataInputStream;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.nio.channels.SocketChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import ogive.compat.harness.OgiveOnly;
import ogive.compat.support.Inbox;
import ogive.compat.support.OwnServer;
import ogive.compat.support.Scenario;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.junit.jupiter.api.Test;

/** What no official client does costs only its own connection. */
class BadClientTest extends Scenario {
    private static final long MEMORY_LIMIT_KIB = 256 << 10;

    @Test
    void unknownRequestIsNotSupported() throws Exception {
        Socket socket = connect();
        socket.getOutputStream().write(frame("{\"code\":9999,\"opaque\":7,\"flag\":0,\"version\":513}"));
        DataInputStream input = new DataInputStream(socket.getInputStream());
        RemotingCommand reply = RemotingCommand.decode(input.readNBytes(input.readInt()));

        assertEquals(List.of(3, 7), List.of(reply.getCode(), reply.getOpaque()));
        assertContains(reply.getRemark(), "not supported");
    }

    @Test
    void malformedFrameClosesItsConnection() throws Exception {
        assertOnlyItsConnectionCloses(frame("{\"code\":"));
    }

    @Test
    void frameOver16MibClosesItsConnection() throws Exception {
        assertOnlyItsConnectionCloses(ByteBuffer.allocate(16).putInt((16 << 20) + 1).array());
    }

    @Test
    @OgiveOnly("has a heap of a fixed size, so its memory shows nothing")
    @OwnServer
    void clientThatNeverReadsHoldsBoundedMemory() throws Exception {
        createTopic(1);
        send(new Message(topic, noise(MAX_BODY / 2)));
        byte[] pull = frame("""
            {"code":11,"opaque":1,"flag":0,"version":513,"extFields":{"consumerGroup":"deaf","topic":"%s",\
            "queueId":"0","queueOffset":"0","maxMsgNums":"1","sysFlag":"4","commitOffset":"0",\
            "suspendTimeoutMillis":"0","subVersion":"0","subscription":"*"}}""".formatted(topic));
        ByteBuffer pulls = ByteBuffer.allocate(500 * pull.length);
        while (pulls.hasRemaining()) {
            pulls.put(pull);
        }
        SocketChannel deaf = closeLater(SocketChannel.open(new InetSocketAddress("127.0.0.1", server.brokerPort())));
        deaf.configureBlocking(false);
        assertTrue(deaf.write(pulls.flip()) > 200 * pull.length, "too few pulls were sent to show anything");

        consume().awaitAll(sendAll(numbered("m", 200)));
        String status = Files.readString(Path.of("/proc/" + server.broker().pid() + "/status"));
        assertTrue(Long.parseLong(status.replaceAll("(?s).*VmHWM:\\s*(\\d+).*", "$1")) < MEMORY_LIMIT_KIB, status);
    }

    private void assertOnlyItsConnectionCloses(byte[] bytes) throws Exception {
        createTopic(1);
        Inbox inbox = consume();
        send("before");
        Socket socket = connect();
        socket.getOutputStream().write(bytes);
        assertEquals(-1, socket.getInputStream().read());
        send("after");
        inbox.expect("before", "after");
    }

    private Socket connect() throws IOException {
        Socket socket = closeLater(new Socket("127.0.0.1", server.brokerPort()));
        socket.setSoTimeout(TIMEOUT_MILLIS);
        return socket;
    }

    private static byte[] frame(String jsonHeader) {
        byte[] header = jsonHeader.getBytes(UTF_8);
        return ByteBuffer.allocate(8 + header.length).putInt(4 + header.length).putInt(header.length).put(header)
            .array();
    }
}
