package ogive.compat.support;

import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;

/** Gives a test a server of its own, to kill or to configure. */
@Retention(RetentionPolicy.RUNTIME)
public @interface OwnServer {
    /** Settings as {@code KEY=VALUE}, or {@code KEY=} for the server's own default. */
    String[] value() default {};

    String host() default "127.0.0.1";
}
