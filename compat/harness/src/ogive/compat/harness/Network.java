package ogive.compat.harness;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;

/**
 * Brokers in network namespaces of their own, with the suite's namespace as the router between them. The router drops
 * packets in silence, as a failed link does. Clients and name servers run on the router, so they reach both sides of
 * a cut.
 */
public final class Network implements AutoCloseable {
    /** The address that {@code compat/isolated} gives the suite. */
    public static final String ROUTER = "192.0.2.1";
    private static final AtomicInteger SUBNETS = new AtomicInteger();

    private final List<Child> namespaces = new ArrayList<>();
    private final List<String> links = new ArrayList<>();
    private final List<String> cuts = new ArrayList<>();

    public Node broker(String test, String name) throws IOException, InterruptedException {
        int subnet = SUBNETS.incrementAndGet();
        Child holder = new Child(Child.newFolder(test + "-namespace"),
            List.of("unshare", "--net", "sh", "-c", "echo ready; exec sleep infinity"), "ready");
        namespaces.add(holder);
        Files.writeString(Path.of("/proc/sys/net/ipv4/ip_forward"), "1");
        String enter = "nsenter --net --target " + holder.pid();
        Child.run("sh", "-ec", """
            ip link add node%1$d type veth peer name eth0 netns %2$d
            ip address add 198.18.%1$d.1/24 dev node%1$d
            ip link set node%1$d up
            %3$s ip address add 198.18.%1$d.2/24 dev eth0
            %3$s ip link set lo up
            %3$s ip link set eth0 up
            %3$s ip route add default via 198.18.%1$d.1
            """.formatted(subnet, holder.pid(), enter));
        links.add("node" + subnet);
        return Node.broker(test, name, "198.18." + subnet + ".2").through(List.of(enter.split(" ")));
    }

    /** Drops every packet that goes this way. */
    public void dropPackets(Node from, Node to) throws IOException, InterruptedException {
        cut("from %s to %s".formatted(from.host(), to.host()));
    }

    /** Stalls the connections that {@code from} opens, and leaves those that {@code to} opens. */
    public void dropCalls(Node from, Node to) throws IOException, InterruptedException {
        cut("from %s to %s ipproto 6 dport %d".formatted(from.host(), to.host(), to.replicationPort()));
    }

    private void cut(String packets) throws IOException, InterruptedException {
        Child.run(("ip rule add " + packets + " blackhole").split(" "));
        cuts.add(packets);
    }

    public void heal() throws IOException, InterruptedException {
        for (String packets : cuts) {
            Child.run(("ip rule delete " + packets + " blackhole").split(" "));
        }
        cuts.clear();
    }

    /** Removes the links now. The kernel would do it later, and a client that lists interfaces just then fails. */
    @Override
    public void close() {
        try {
            for (String link : links) {
                Child.run("ip", "link", "delete", link);
            }
        } catch (IOException | InterruptedException e) {
            throw new AssertionError("cannot remove a link", e);
        } finally {
            namespaces.forEach(Child::kill);
        }
    }
}
