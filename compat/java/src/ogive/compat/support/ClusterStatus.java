package ogive.compat.support;

import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** What the tests read of the answer to {@code CLUSTER_STATUS}. The client's JSON library fills the fields. */
public final class ClusterStatus {
    private static final String CATALOG = "@catalog";

    public Wanted map;
    public Map<String, NodeStatus> nodes;
    public Map<String, ShardStatus> shards;

    public static final class Wanted {
        public Map<String, NodeEntry> nodes;
        public Map<String, ShardEntry> shards;
        public Placement catalog;
    }

    public static final class NodeEntry {
        public String address;
        public boolean isDraining;
    }

    public static final class ShardEntry {
        public int number;
        public Placement placement;
        public boolean isFounded;
    }

    public static final class Placement {
        public List<String> replicas;
        public String leader;
        public Move moving;
    }

    public static final class Move {
        public String from;
        public String to;
        public String reason;
    }

    public static final class NodeStatus {
        public Long downForMs;
        public boolean isStopping;
    }

    public static final class ShardStatus {
        public String leader;
        public boolean isSettled;
    }

    /** Each shard's and the catalog's, by name. */
    public Map<String, Placement> placements() {
        Map<String, Placement> all = new HashMap<>(Map.of(CATALOG, map.catalog));
        map.shards.forEach((name, shard) -> all.put(name, shard.placement));
        return all;
    }
}
