package ogive.compat.harness;

import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import org.junit.jupiter.api.Tag;

/** Marks tests that are left out of a run against Apache RocketMQ. */
@Tag("ogive-only")
@Retention(RetentionPolicy.RUNTIME)
public @interface OgiveOnly {
    /** What Apache does instead. */
    String value();
}
