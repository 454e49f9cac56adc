package ogive.compat.mqadmin;

import ogive.compat.harness.Server;
import org.junit.jupiter.api.Test;

class BrokerCommandTest extends MqadminScenario {
    @Test
    void clusterList() throws Exception {
        assertRow(server.mqadmin("clusterList"), "DefaultCluster", Server.BROKER_NAME, 0, server.brokerAddress(),
            "V5_5_0");
    }

    @Test
    void getBrokerConfig() throws Exception {
        String printed = server.mqadmin("getBrokerConfig -b %s", server.brokerAddress());
        assertRow(printed, "brokerName", "=", Server.BROKER_NAME);
        assertRow(printed, "listenPort", "=", server.brokerPort());
        assertRow(printed, "transactionCheckInterval", "=", 1000);
        assertRow(printed, "maxMessageSize", "=", MAX_BODY);
    }
}
