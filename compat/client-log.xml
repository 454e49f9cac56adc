<!-- The 5.x clients log only warnings, to a file beside the suite's other logs. -->
<configuration>
  <appender name="file" class="org.apache.rocketmq.logging.ch.qos.logback.core.FileAppender">
    <file>${user.home}/client.log</file>
    <encoder>
      <pattern>%d{HH:mm:ss.SSS} %p %t %m%n%ex{3}</pattern>
    </encoder>
  </appender>
  <root level="WARN">
    <appender-ref ref="file"/>
  </root>
</configuration>
