package ogive.compat.mqadmin;

import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.Arrays;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import ogive.compat.support.Scenario;

/** The base of tests that read what mqadmin prints. */
public abstract class MqadminScenario extends Scenario {
    /** Asserts that some line begins with these cells, however they are padded. */
    protected static void assertRow(String printed, Object... cells) {
        String row = Arrays.stream(cells).map(cell -> Pattern.quote(cell.toString()))
            .collect(Collectors.joining("\\s+", "(?m)^\\s*", "(\\s|$)"));
        assertTrue(Pattern.compile(row).matcher(printed).find(),
            () -> "no row " + Arrays.toString(cells) + " in:\n" + printed);
    }
}
