package ogive.compat.features;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Base64;
import java.util.List;
import ogive.compat.harness.Child;
import ogive.compat.harness.OgiveOnly;
import ogive.compat.support.OwnServer;
import ogive.compat.support.Scenario;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

@OgiveOnly("has no function filters")
class FunctionFilterTest extends Scenario {
    private static final Path EXAMPLE =
        Path.of(System.getProperty("compat.root"), "examples/function-filter/filter.wat");

    @Test
    @OwnServer
    void exampleFiltersForItsGroupAloneAndSurvivesCrash() throws Exception {
        attach(Files.readString(EXAMPLE));
        send(message("routine", "TAGS", "info"));
        send(message("tagged", "TAGS", "alert"));
        crash();
        String compressed = "padding ".repeat(1000) + "urgent";
        sendAll(List.of("dull", compressed, "most urgent"));

        consume().expect("tagged", compressed, "most urgent");
        assertEquals(5, stored(queue(0)).size());
    }

    @ParameterizedTest
    @ValueSource(strings = {"unreachable", "(loop $forever (br $forever)) (i32.const 0)"})
    void moduleThatFailsLosesNoMessage(String code) throws Exception {
        attach("(module (memory (export \"memory\") 1) (func (export \"keep\") (param %s) (result i32) %s))"
            .formatted("i32 ".repeat(8), code));
        List<String> sent = sendAll(numbered("m", 3));
        consume().expect(sent);
    }

    @Test
    void whatIsNoModuleIsRefused() throws Exception {
        createTopic(1);
        assertContains(server.mqadminMayFail(command("no module".getBytes(UTF_8))), "invalid module");
    }

    private void attach(String text) throws Exception {
        createTopic(1);
        Path folder = Child.newFolder("wat2wasm");
        Files.writeString(folder.resolve("filter.wat"), text);
        new Child(folder, List.of("wat2wasm", "filter.wat", "-o", "filter.wasm"), "").awaitExit();
        server.mqadmin(command(Files.readAllBytes(folder.resolve("filter.wasm"))));
    }

    private String command(byte[] module) {
        return "updateSubGroup -c DefaultCluster -g %s --attributes +filter.wasm.%s=%s"
            .formatted(group, topic, Base64.getEncoder().withoutPadding().encodeToString(module));
    }
}
